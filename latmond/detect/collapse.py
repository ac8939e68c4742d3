"""Finds a process that will use up the room below one limit within seconds.

Rate alone cannot tell a runaway from a model that is loading. So the room must have been falling for a
while and still be falling, one subject must account for most of that, and no load that fits may explain it.
"""

import itertools
from collections import ChainMap, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from latmond.core.units import MIB
from latmond.model.evidence import Evidence, Fact
from latmond.model.headroom import Load, Room
from latmond.model.verdicts import LeakVerdict

_WINDOW_SECONDS = 25.0
_LASTED_SECONDS = 8.0
_WARN_SECONDS = 20.0
"""The time left at which it warns. A longer one would take more growth that stops in time for a runaway."""
_KEEP_SECONDS = 60.0
"""The time left at which a warning is withdrawn, though the growth goes on."""
_RECENT_SECONDS = 3.0
_DROP_SHARE = 0.025
"""A new low counts once it adds this much of the whole fall, so a trickle after a burst is no growth."""
_LONGEST_PAUSE = 0.6
"""Of the longest that it may have lasted. Three even steps are growth, and two are not."""
_LOAD_MARGIN = 1.25
"""A model needs its context and its buffers besides its files."""


class Collapse(NamedTuple):
    subject: str
    used_bytes: float
    verdict: LeakVerdict


class _Point(NamedTuple):
    at: float
    free: float
    holders: Mapping[str, float] | None


def _drops(points: Sequence[_Point]) -> list[_Point]:
    """The highest point, and then each that is clearly below the one before."""
    peak = max(reversed(points), key=lambda each: each.free)
    least = max(_DROP_SHARE * (peak.free - points[-1].free), MIB)
    found = [peak]
    for point in points:
        if point.at > peak.at and point.free <= found[-1].free - least:
            found.append(point)
    return found


class CollapseDetector:
    """It goes by time and not by counts, so samples may come at any pace."""

    def __init__(self) -> None:
        self.collapse: Collapse | None = None
        self._points: deque[_Point] = deque()
        self._first_held: Mapping[str, float] = {}

    def observe(self, now: float, room: Room, loads: Mapping[str, Load]) -> None:
        self._points.append(_Point(now, room.free_bytes, room.holders))
        while self._points[0].at < now - _WINDOW_SECONDS:
            self._points.popleft()
        first = self._first_held
        self._first_held = {name: first.get(name, size) for name, size in (room.holders or {}).items()}
        found = self._forecast(self._points[-1])
        self.collapse = None if found and self._fits(found, loads.get(found.subject), room) else found

    def _forecast(self, latest: _Point) -> Collapse | None:
        # The fall began at some time before its first drop was seen, so it is timed from that drop.
        peak, *drops = _drops(self._points)
        if not (drops and latest.holders):
            return None
        last, lasted = drops[-1], drops[-1].at - drops[0].at
        pause = max((after.at - before.at for before, after in itertools.pairwise(drops)), default=0)
        if self.collapse:
            going_on = lasted >= _RECENT_SECONDS and latest.at - last.at <= max(_RECENT_SECONDS, 1.5 * pause)
        else:
            longest = last.at - max(each.at for each in self._points if each.at < drops[0].at)
            going_on = last is latest and lasted >= _LASTED_SECONDS and pause <= _LONGEST_PAUSE * longest
        if not going_on:
            return None
        recent = next(each for each in reversed(drops) if last.at - each.at >= _RECENT_SECONDS)
        rate = (recent.free - last.free) / (last.at - recent.at)
        if (left := latest.free / rate) > (_KEEP_SECONDS if self.collapse else _WARN_SECONDS):
            return None
        watched = [each for each in self._points if each.at >= peak.at and each.holders]
        # Not from zero: a holder that was found late may have held its memory all along.
        before = ChainMap(*(dict(each.holders or {}) for each in watched))
        first, grown = watched[0], {name: size - before[name] for name, size in latest.holders.items()}
        subject = max(grown, key=grown.__getitem__)
        if not 0 < first.free - latest.free <= 2 * grown[subject]:
            return None
        evidence = Evidence(Fact.GREW, grown[subject], latest.at - first.at)
        return Collapse(subject, latest.holders[subject], LeakVerdict(True, rate, left, evidence))

    def _fits(self, found: Collapse, load: Load | None, room: Room) -> bool:
        """Whether it is a load that will end in time. What cannot be known counts in its favour."""
        if load is None or load.size_bytes is None:
            return load is not None
        before = 0 if load.young else self._first_held[found.subject]
        outgrown = found.used_bytes - before > _LOAD_MARGIN * load.size_bytes
        return not outgrown and load.size_bytes - found.used_bytes <= room.free_bytes
