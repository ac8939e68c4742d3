"""Feeds one sensor's subjects to a leak detector each, with the room below the limit that it would hit."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from latmond.detect.leak.detector import LeakDetector
from latmond.model.readings import MemoryUse, Owner, Values, value_of
from latmond.model.readings import Quantity as Q
from latmond.model.records import LeakRecord
from latmond.model.snapshot import LeakView

# A subject that is missing from a sample, such as a process that left the top ten, keeps its history.
_MISSING_SECONDS = 86_400.0
_MAX_MISSING = 32


def _room(use: MemoryUse, values: Values) -> float | None:
    if use.gpu and (headroom := value_of(values, Q.DEVICE_MEMORY_HEADROOM, use.gpu)) is not None:
        return headroom
    rooms = (use.room_bytes, value_of(values, Q.MEMORY_AVAILABLE))
    return min((room for room in rooms if room is not None), default=None)


class _Part(NamedTuple):
    """One process's bytes."""

    first: float
    last: float


class _Subject(NamedTuple):
    use: MemoryUse
    detector: LeakDetector
    parts: Mapping[Owner, _Part]
    last_at: float


def _afresh(use: MemoryUse, now: float, detector: LeakDetector | None = None) -> _Subject:
    parts = {owner: _Part(size, size) for owner, size in use.parts.items()}
    return _Subject(use, detector or LeakDetector(), parts, now)


def _restored(record: LeakRecord) -> _Subject:
    """Its size is never shown, since it counts as missing until a sample has it."""
    use = MemoryUse(record.subject, 0, owners=frozenset(record.owners))
    parts = {owner: _Part(first, last) for owner, first, last in record.parts}
    return _Subject(use, LeakDetector.restore(record.state, record.last_at), parts, record.last_at)


def _carry_on(use: MemoryUse, now: float, known: _Subject) -> _Subject:
    """Only what the living processes gained since each was first seen counts as growth."""
    before, owners = known.parts, known.use.owners
    gone = [part for owner, part in before.items() if owner not in use.parts]
    dominant_left = 2 * sum(part.last for part in gone) > sum(part.last for part in before.values())
    if dominant_left or (owners and use.owners.isdisjoint(owners)):
        return _afresh(use, now)
    if not before:
        return _afresh(use, now, known.detector)
    arrived = sum(size for owner, size in use.parts.items() if owner not in before)
    # Not their last size, or workers that each grow and end would add up to a leak.
    if change := arrived - sum(part.first for part in gone):
        known.detector.shift(change)
    parts = {
        owner: _Part(before[owner].first if owner in before else size, size)
        for owner, size in use.parts.items()
    }
    return _Subject(use, known.detector, parts, now)


class LeakTracker:
    def __init__(self, stored: Iterable[LeakRecord] = ()) -> None:
        self._present: list[_Subject] = []
        self._missing = [_restored(record) for record in stored]

    def observe(self, uses: Iterable[MemoryUse], now: float, values: Values) -> None:
        recent = (each for each in self._missing if 0 <= now - each.last_at <= _MISSING_SECONDS)
        known = {each.use.subject: each for each in (*recent, *self._present)}
        self._present = [
            _carry_on(use, now, known.pop(name)) if name in known else _afresh(use, now)
            for name, use in {use.subject: use for use in uses}.items()
        ]
        missing = sorted(known.values(), key=lambda each: (each.detector.verdict.leaking, each.last_at))
        self._missing = missing[-_MAX_MISSING:]
        for each in self._present:
            each.detector.observe(now, each.use.used_bytes, _room(each.use, values))

    def views(self) -> list[LeakView]:
        return [
            LeakView(each.use.subject, each.use.used_bytes, each.detector.verdict) for each in self._present
        ]

    def records(self, sensor: str) -> list[LeakRecord]:
        return [
            LeakRecord(
                sensor,
                use.subject,
                tuple(use.owners),
                last_at,
                detector.state(),
                tuple((owner, *part) for owner, part in parts.items()),
            )
            for use, detector, parts, last_at in (*self._present, *self._missing)
        ]
