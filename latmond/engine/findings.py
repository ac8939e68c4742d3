"""Lists what is true in one snapshot that is worth an event."""

from collections.abc import Iterator

from latmond.model.devices import CPU
from latmond.model.events import Finding, Topic
from latmond.model.evidence import text
from latmond.model.llm import LlmMode, LlmState
from latmond.model.readings import HOST
from latmond.model.records import Kind
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import State


def _saturation(snapshot: Snapshot) -> Iterator[Finding]:
    """The slowest canary of each device comes last, and so stands for it."""
    saturated = [view for view in snapshot.canaries if view.state is State.SATURATED]
    shown = any(view.canary.device == CPU for view in saturated)
    if snapshot.pressure and not (snapshot.pressure.expected or shown):
        yield Finding(Topic.PRESSURE, HOST, diagnosis=snapshot.pressure)
        yield Finding(Kind.SATURATION, CPU, diagnosis=snapshot.pressure)
    for view in sorted(saturated, key=lambda view: view.slowdown_ratio or 0):
        yield Finding(Kind.SATURATION, view.canary.device, view.evidence, view.diagnosis, view.slowdown_ratio)


def _canaries(snapshot: Snapshot) -> Iterator[Finding]:
    for view in snapshot.canaries:
        name, device = view.canary.name, view.canary.device
        yield Finding(
            Topic.CANARY_STATE, name, view.evidence, view.diagnosis, device=device, state=view.state
        )
        if view.state is State.FAILING:
            yield Finding(Kind.CANARY_FAILURE, f"{device}/{name}", view.evidence)
        if view.baseline and (loss := view.baseline.regression):
            yield Finding(
                Kind.REGRESSION, f"{device}/{name}", (text(loss),), size=view.baseline.upgrade_ratio
            )
    for canary, why in snapshot.left_out.items():
        yield Finding(Topic.CANARY_LEFT_OUT, canary.name, (text(why),), device=canary.device)


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Of two with the same topic, subject and device, the later counts."""
    yield from _canaries(snapshot)
    yield from _saturation(snapshot)
    for sensor in snapshot.sensors:
        if sensor.error:
            yield Finding(Topic.SENSOR_DOWN, sensor.name, (text(sensor.error),))
    for leak in snapshot.leaks:
        if leak.verdict.leaking and leak.verdict.evidence:
            evidence, left = (leak.verdict.evidence,), leak.verdict.exhaustion_seconds
            yield Finding(Kind.LEAK, leak.subject, evidence, size=leak.used_bytes, exhaustion_seconds=left)
    for server in snapshot.llms:
        if server.mode is LlmMode.PASSIVE and server.state is LlmState.UNREACHABLE:
            yield Finding(Topic.SERVER_DOWN, server.name, (text(server.why),))
