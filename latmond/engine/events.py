"""What is worth a log line: the differences of state between two snapshots."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from latmond.engine.incidents import pressure_alone
from latmond.model.llm import LlmState
from latmond.model.records import Kind
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import Diagnosis, State

_EVENTS = {
    Kind.REGRESSION: "slower since an upgrade",
    Kind.OOM_KILL: "OOM kill",
    Kind.GPU_RESET: "GPU reset",
    Kind.UNCLEAN_REBOOT: "unclean reboot",
}


class Change(NamedTuple):
    level: int
    event: str
    fields: dict[str, object]


def _cause(diagnosis: Diagnosis) -> dict[str, object]:
    fields: dict[str, object] = {"cause": diagnosis.cause, "evidence": "; ".join(diagnosis.evidence)}
    return fields | {"culprit": diagnosis.culprit} if diagnosis.culprit else fields


def _host(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    was, now = pressure_alone(before), pressure_alone(after)
    if now and not was:
        yield Change(logging.WARNING, "host saturated", _cause(now))
    elif was and (not after.pressure or after.pressure.expected):
        yield Change(logging.INFO, "host no longer saturated", {})


def _canaries(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    was = {view.canary: view.state for view in before.canaries}
    for view in after.canaries:
        if view.state is not was.get(view.canary, State.LEARNING):
            fields: dict[str, object] = {"canary": view.canary.name, "device": view.canary.device}
            if view.evidence:
                fields["why"] = "; ".join(view.evidence)
            if view.diagnosis:
                fields |= _cause(view.diagnosis)
            bad = view.state in (State.SATURATED, State.FAILING, State.PAUSED)
            yield Change(logging.WARNING if bad else logging.INFO, f"canary {view.state}", fields)
    for canary in after.left_out.keys() - before.left_out.keys():
        fields = {"canary": canary.name, "device": canary.device, "why": after.left_out[canary]}
        yield Change(logging.WARNING, "canary left out", fields)


def _sensors(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    down = {view.name for view in before.sensors if view.error}
    for view in after.sensors:
        if view.error and view.name not in down:
            yield Change(logging.WARNING, "sensor down", {"sensor": view.name, "why": view.error})
        elif not view.error and view.name in down:
            yield Change(logging.INFO, "sensor up", {"sensor": view.name})


def _leaking(snapshot: Snapshot) -> set[str]:
    """An open incident bridges the samples that miss its subject."""
    incidents = snapshot.history.incidents
    bridged = {each.subject for each in incidents if each.kind is Kind.LEAK and each.ended is None}
    return bridged | {view.subject for view in snapshot.leaks if view.verdict.leaking}


def _leaks(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    was, now = _leaking(before), {view.subject: view.verdict for view in after.leaks if view.verdict.leaking}
    for subject in sorted(now.keys() - was):
        fields: dict[str, object] = {"subject": subject, "why": now[subject].evidence}
        if (seconds := now[subject].exhaustion_seconds) is not None:
            fields["exhaustion_seconds"] = round(seconds)
        yield Change(logging.WARNING, "leak detected", fields)
    for subject in sorted(was - _leaking(after)):
        yield Change(logging.INFO, "leak no longer seen", {"subject": subject})


def _passive_servers(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    """The others' canaries tell."""
    down = {view.name for view in before.llms if view.state is LlmState.UNREACHABLE}
    for view in after.llms:
        if view.passive and (view.state is LlmState.UNREACHABLE) != (view.name in down):
            if view.name in down:
                yield Change(logging.INFO, "server reachable", {"server": view.name})
            else:
                yield Change(logging.WARNING, "server unreachable", {"server": view.name, "why": view.why})


def _history(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    was, now = before.history, after.history
    if now.store_error and not was.store_error:
        yield Change(logging.ERROR, "store down; monitoring goes on", {"why": now.store_error})
    elif was.store_error and not now.store_error:
        yield Change(logging.INFO, "store up", {})
    for kind, event in _EVENTS.items():
        count = now.counts.get(kind, 0) - was.counts.get(kind, 0)
        for incident in [each for each in now.incidents if each.kind is kind][:count]:
            yield Change(logging.WARNING, event, {"subject": incident.subject, "why": incident.evidence})


def changes(before: Snapshot, after: Snapshot) -> list[Change]:
    return [
        change
        for find in (_canaries, _host, _sensors, _leaks, _passive_servers, _history)
        for change in find(before, after)
    ]
