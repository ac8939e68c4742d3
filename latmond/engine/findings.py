"""Lists what is true in one snapshot that is worth an event."""

from collections import defaultdict
from collections.abc import Iterator

from latmond.engine.memory_summary import cache_words, shortage_words
from latmond.engine.summary import best_diagnosis
from latmond.model.devices import CPU
from latmond.model.events import Finding, Topic
from latmond.model.evidence import text
from latmond.model.llm import LlmState
from latmond.model.readings import HOST
from latmond.model.records import Kind
from latmond.model.snapshot import CanaryView, Snapshot
from latmond.model.verdicts import Span, State


def _saturation(snapshot: Snapshot) -> Iterator[Finding]:
    """One for each device, with the best account that any of its canaries gives."""
    by_device: defaultdict[str, list[CanaryView]] = defaultdict(list)
    for view in snapshot.canaries:
        if view.state is State.SATURATED:
            by_device[view.canary.device].append(view)
    if snapshot.pressure and not (snapshot.pressure.expected or CPU in by_device):
        yield Finding(Topic.PRESSURE, HOST, diagnosis=snapshot.pressure)
        yield Finding(Kind.SATURATION, CPU, diagnosis=snapshot.pressure, span=snapshot.pressure_span)
    for device, views in by_device.items():
        of_pressure = snapshot.pressure if device == CPU else None
        slowest = max(views, key=lambda view: view.slowdown_ratio or 0)
        spans = list(
            filter(None, [*(view.span for view in views), snapshot.pressure_span if of_pressure else None])
        )
        span = Span(min(each.since for each in spans), max(each.until for each in spans)) if spans else None
        why = best_diagnosis(views, of_pressure)
        yield Finding(Kind.SATURATION, device, slowest.evidence, why, slowest.slowdown_ratio, span=span)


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


def _servers(snapshot: Snapshot) -> Iterator[Finding]:
    for view in snapshot.llms:
        if view.failing and view.state is LlmState.UNREACHABLE:
            yield Finding(Topic.SERVER_DOWN, view.name, (text(view.why),))
        if view.verdict is State.SATURATED:
            yield Finding(Topic.SERVER_SLOW, view.name, diagnosis=view.diagnosis)
            yield Finding(Kind.SATURATION, view.name, (), view.diagnosis, view.slowdown_ratio, span=view.span)
        if view.regression:
            yield Finding(Kind.REGRESSION, view.name, (view.regression,), size=view.slowdown_ratio)


def _memory(snapshot: Snapshot) -> Iterator[Finding]:
    for found in snapshot.memory_findings:
        evidence = (found.evidence, text(cache_words(found.cache))) if found.cache else (found.evidence,)
        left = found.exhaustion_seconds
        span = Span(snapshot.timestamp - found.evidence.other, snapshot.timestamp)
        if found.collapsing:
            yield Finding(Topic.COLLAPSE, found.subject, evidence, exhaustion_seconds=left)
        yield Finding(
            Kind.LEAK, found.subject, evidence, size=found.used_bytes, exhaustion_seconds=left, span=span
        )
    if shortage := snapshot.shortage:
        yield Finding(Topic.SHORTAGE, shortage.where, (text(shortage_words(shortage)),))


def findings(snapshot: Snapshot) -> Iterator[Finding]:
    yield from _canaries(snapshot)
    yield from _saturation(snapshot)
    for sensor in snapshot.sensors:
        if sensor.error:
            yield Finding(Topic.SENSOR_DOWN, sensor.name, (text(sensor.error),))
    yield from _memory(snapshot)
    yield from _servers(snapshot)
