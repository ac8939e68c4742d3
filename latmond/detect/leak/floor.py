"""The floor of a memory series at one time scale, and whether it rises as a leak's does."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Any

from latmond.core.stats import kendall_tau, sen_slope
from latmond.core.units import MIB
from latmond.detect.leak import state as leak_state

BUCKET = 7  # samples, at the finest scale
WINDOW = 24  # buckets
MIN_WINDOW = 16
KEPT = 72  # buckets; those before the window show whether growth was given back before

MIN_GROWTH = 4 * MIB
MIN_GROWTH_SHARE = 0.025
MIN_TAU = 0.7
MIN_PACE = 0.5  # a cache levels off, but a leak ends its window with at least this share of its earlier pace
LOADS = 2  # this many of the largest jumps are put down to loading models
MIN_WITHOUT_LOADS = 0.35  # the share of the growth that must remain without them

# Uneven growth may be only drift, or an allocator that settles, so it must be larger to count.
UNEVEN_FALLS = 0.05  # it is uneven if the floor falls along the way by this share of the growth
UNEVEN_WITHOUT_LOADS = 0.5  # or if less than this share remains without the loads
UNEVEN_GROWTH_SHARE = 0.3  # of the size; it halves at each longer scale, as drift seldom keeps its direction


@dataclass(frozen=True)
class Growth:
    bytes_per_second: float
    seconds: float
    steadiness: float
    samples: int
    """The length of the window that showed it."""
    start: float
    """The floor before it grew."""
    grown: float
    """What the floor really gained in those seconds."""


class Floor:
    """The minima of buckets of samples. Each scale doubles the bucket."""

    def __init__(self, scale: int) -> None:
        self.growth: Growth | None = None
        self.times: deque[float] = deque(maxlen=WINDOW)
        self.lows: deque[float] = deque(maxlen=KEPT)
        self._parts = 2 if scale else BUCKET
        self._samples = BUCKET << scale
        self._uneven_share = UNEVEN_GROWTH_SHARE / 2**scale
        self._open: list[tuple[float, float]] = []

    def add(self, at: float, used: float) -> tuple[float, float] | None:
        """Take a sample, or a bucket of the next finer scale. Returns the bucket that it completes."""
        self._open.append((used, at))
        if len(self._open) < self._parts:
            return None
        used, at = min(self._open)
        self._open.clear()
        self.times.append(at)
        self.lows.append(used)
        return at, used

    def state(self, last_at: float) -> dict[str, Any]:
        return {
            "ages": leak_state.ages_of((*self.times, *(at for _, at in self._open)), last_at),
            "lows": list(self.lows),
            "open": [used for used, _ in self._open],
        }

    def load(self, state: Any, last_at: float) -> None:
        self.lows.extend(leak_state.numbers(state["lows"], KEPT))
        pending = leak_state.numbers(state["open"], self._parts - 1)
        closed = min(len(self.lows), WINDOW)
        times = leak_state.times(state["ages"], closed + len(pending), last_at)
        self.times.extend(times[:closed])
        self._open = list(zip(pending, times[closed:], strict=True))

    def shift(self, by: float) -> None:
        self.lows = deque((max(0.0, low + by) for low in self.lows), KEPT)
        self._open = [(max(0.0, used + by), at) for used, at in self._open]
        if self.growth:
            self.growth = replace(self.growth, start=max(0.0, self.growth.start + by))

    def slope(self) -> float:
        return sen_slope(self.times, list(self.lows)[-WINDOW:])

    def judge(self) -> None:
        self.growth = self._growth() if len(self.times) >= MIN_WINDOW else None

    def _growth(self) -> Growth | None:
        times, kept = list(self.times), list(self.lows)
        lows = kept[-WINDOW:]
        size = median(lows)
        least = max(MIN_GROWTH, MIN_GROWTH_SHARE * size)
        if max(lows) - min(lows) < least or (tau := kendall_tau(lows)) < MIN_TAU:
            return None
        if releases(kept[:-WINDOW] + lows[:1], lows[0], lows[-2]):
            return None
        slope = sen_slope(times, lows)
        grown = slope * (times[-1] - times[0])
        steps = sorted(b - a for a, b in pairwise(lows))
        without_loads = sum(steps[:-LOADS])
        if -sum(step for step in steps if step < 0) > UNEVEN_FALLS * grown:
            uneven = True
        else:
            grown = lows[-1] - lows[0]
            uneven = without_loads < UNEVEN_WITHOUT_LOADS * grown
        if grown < max(least, self._uneven_share * size if uneven else 0):
            return None
        if without_loads < MIN_WITHOUT_LOADS * grown:
            return None
        third = len(lows) // 3
        early, late = sen_slope(times[:third], lows[:third]), sen_slope(times[-third:], lows[-third:])
        if late < MIN_PACE * max(slope, early):
            return None
        # The calm before the leak would dilute its rate.
        onset = _knee(times, lows, len(lows) - third) if early < MIN_PACE * late else 0
        rate = max(slope, sen_slope(times[onset:], lows[onset:])) if onset else slope
        gained = max(lows[onset:]) - lows[onset]
        return Growth(rate, times[-1] - times[onset], tau, len(lows) * self._samples, lows[0], gained)


def _knee(times: Sequence[float], lows: Sequence[float], before: int) -> int:
    """The bucket that lies furthest below the line from the first to the last."""
    slope = (lows[-1] - lows[0]) / (times[-1] - times[0])
    return min(range(before), key=lambda i: lows[i] - slope * (times[i] - times[0]))


def releases(lows: Sequence[float], start: float, reached: float) -> int:
    """How often memory has been as high as `reached`, and then gone at least halfway back to `start`."""
    count, high = 0, False
    for low in lows:
        if low >= reached:
            high = True
        elif high and low <= (start + reached) / 2:
            count, high = count + 1, False
    return count
