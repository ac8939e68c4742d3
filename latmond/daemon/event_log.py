"""Writes a log line for each event that an owner would want to find there."""

import logging

import structlog

from latmond.model.events import Change, Event, Finding, Topic
from latmond.model.evidence import in_words
from latmond.model.records import Kind
from latmond.model.verdicts import State

# By topic: what the subject is called, the line when it begins, and the line when it ends.
_LINES: dict[Topic | Kind, tuple[str | None, str, str | None]] = {
    Topic.ALERT: ("alert", "alert firing", "alert resolved"),
    Topic.CANARY_STATE: ("canary", "canary {state}", None),
    Topic.CANARY_LEFT_OUT: ("canary", "canary left out", None),
    Topic.PRESSURE: (None, "host saturated", "host no longer saturated"),
    Topic.COLLAPSE: ("subject", "memory about to run out", None),
    Topic.SHORTAGE: ("subject", "memory nearly gone", "memory no longer short"),
    Topic.SENSOR_DOWN: ("sensor", "sensor down", "sensor up"),
    Topic.SERVER_DOWN: ("server", "server unreachable", "server reachable"),
    Topic.SERVER_SLOW: ("server", "server saturated", "server no longer saturated"),
    Topic.SERVER_RESTART: ("server", "server restarted", None),
    Kind.SERVER_CRASH: ("server", "server crashed", None),
    Kind.LEAK: ("subject", "leak detected", "leak no longer seen"),
    Kind.REGRESSION: ("subject", "slower since an upgrade", None),
    Kind.OOM_KILL: ("subject", "OOM kill", None),
    Kind.GPU_RESET: ("subject", "GPU reset", None),
    Kind.UNCLEAN_REBOOT: ("subject", "unclean reboot", None),
}
_NO_TROUBLE = (State.LEARNING, State.HEALTHY, State.BUSY)

log = structlog.stdlib.get_logger()


def _details(finding: Finding) -> dict[str, object]:
    why, left = finding.diagnosis, finding.exhaustion_seconds
    fields = {
        "device": finding.device,
        "why": in_words(finding.evidence) or None,
        "cause": why and why.cause,
        "evidence": why and in_words(why.evidence),
        "culprit": why and why.culprit,
        "exhaustion_seconds": None if left is None else round(left),
    }
    return {name: value for name, value in fields.items() if value is not None}


def log_event(event: Event) -> None:
    """A canary is logged as its change of state, so its incident has a line only for a new cause."""
    finding = event.finding
    if finding.topic is Kind.SATURATION and event.change is Change.CHANGED:
        log.info("slowdown explained", subject=finding.subject, **_details(finding))
    if finding.topic not in _LINES:
        return
    label, began, ended = _LINES[finding.topic]
    subject = {label: finding.subject} if label else {}
    again = (
        event.change is Change.CHANGED and event.incident and event.incident.ended
    )  # One more kill or crash.
    if event.change in (Change.BEGAN, Change.RESUMED) or again:
        level = logging.INFO if finding.state in _NO_TROUBLE else logging.WARNING
        details = _details(finding)
        if finding.topic is Kind.OOM_KILL and event.memory and (held := event.memory.holders):
            details["before"] = held
        log.log(level, began.format(state=finding.state), **subject, **details)
    elif event.change is Change.ENDED and ended:
        log.info(ended, **subject)
