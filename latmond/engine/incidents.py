"""Turns events into incidents, each with a start, an end and a peak."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from latmond.model.events import Change, Event, Finding
from latmond.model.evidence import in_words
from latmond.model.records import RECENT_INCIDENTS, Incident, Kind, MemoryState
from latmond.model.verdicts import Cause

_INSTANT = (Kind.OOM_KILL, Kind.GPU_RESET, Kind.UNCLEAN_REBOOT, Kind.SERVER_CRASH)
_NEED_A_CULPRIT = (Cause.CONTENTION, Cause.MEMORY_BANDWIDTH)
SAME_INCIDENT_SECONDS = 300.0
"""Trouble that is back within this time, after a lull or a restart, is the same incident."""


def _incident(kind: Kind, event: Event) -> Incident:
    found, why = event.finding, event.finding.diagnosis
    return Incident(
        kind,
        found.subject,
        found.span.since if found.span else event.timestamp,
        event.timestamp if kind in _INSTANT else None,
        found.size,
        why.cause if why else None,
        why.culprit if why else None,
        in_words([*found.evidence, *(why.evidence if why else ())]),
        event.memory or MemoryState(),
    )


def _merged(known: Incident, seen: Incident) -> Incident:
    """The account at the peak stands, unless it leaves open what another explains. The culprit is kept."""

    def rank(incident: Incident) -> tuple[bool, bool, float]:
        complete = incident.culprit is not None or incident.cause not in _NEED_A_CULPRIT
        return incident.cause != Cause.UNKNOWN, complete, incident.peak or 0

    best = max(known, seen, key=rank)
    peak = max(filter(None, (known.peak, seen.peak)), default=None)
    return replace(
        known,
        ended=None,
        peak=peak,
        cause=best.cause,
        culprit=best.culprit or known.culprit or seen.culprit,
        evidence=best.evidence,
    )


class IncidentTracker:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(Kind, 0)
        self.recent: tuple[Incident, ...] = ()
        """Newest first."""
        self._open: dict[tuple[Kind, str], Incident] = {}

    def restore(self, stored: Iterable[Incident], last_seen: float) -> Iterator[Event]:
        """An incident that the previous run left open ends when that run was last heard of."""
        for incident in stored:
            ended = replace(incident, ended=incident.ended or max(incident.started, last_seen))
            self._keep(ended)
            if ended != incident:
                yield Event(
                    last_seen, Change.STOPPED, Finding(incident.kind, incident.subject), incident=ended
                )

    def follow(self, event: Event) -> Event | None:
        """The event with its incident, or None if it changes nothing in it."""
        if not isinstance(kind := event.finding.topic, Kind):
            return event
        seen, key = _incident(kind, event), (kind, event.finding.subject)
        change, incident = self._step(event, self._open.get(key), seen)
        if incident == self._open.get(key):
            return None
        self.counts[kind] += change is Change.BEGAN
        self._open.pop(key, None)
        if incident.ended is None:
            self._open[key] = incident
        self._keep(incident)
        return replace(event, change=change, incident=incident)

    def _step(self, event: Event, known: Incident | None, seen: Incident) -> tuple[Change, Incident]:
        change, span = event.change, event.finding.span
        if known and change in (Change.ENDED, Change.STOPPED):
            return change, replace(known, ended=max(span.until if span else event.timestamp, known.started))
        if known:
            merged = _merged(known, seen)
            same = (merged.cause, merged.culprit) == (known.cause, known.culprit)
            return Change.MEASURED if same else Change.CHANGED, merged
        last = next(
            (each for each in self.recent if (each.kind, each.subject) == (seen.kind, seen.subject)), None
        )
        if not (last and last.ended and last.ended <= event.timestamp):
            return Change.BEGAN, seen
        other_culprit = last.culprit and seen.culprit and last.culprit != seen.culprit
        if (
            other_culprit
            or seen.started - last.ended >= SAME_INCIDENT_SECONDS
            or seen.kind is Kind.UNCLEAN_REBOOT
        ):
            return Change.BEGAN, replace(
                seen, started=max(seen.started, math.nextafter(last.ended, math.inf))
            )
        if seen.ended:
            # With no further kill, the news is who the victim was.
            evidence = seen.evidence if seen.peak == 0 else last.evidence
            peak = (last.peak or 0) + (seen.peak or 0)
            return Change.CHANGED, replace(last, ended=seen.ended, peak=peak, evidence=evidence)
        return Change.RESUMED, _merged(last, seen)

    def _keep(self, incident: Incident) -> None:
        """Open incidents are the last to make room."""
        kept = [incident, *(each for each in self.recent if each.key != incident.key)]
        kept.sort(key=lambda each: (each.ended is not None, -each.started))
        self.recent = tuple(sorted(kept[:RECENT_INCIDENTS], key=lambda each: -each.started))
