"""Sustained pressure: tasks that wait for a CPU or for memory, or a cgroup that is held back."""

import math
from collections import deque

from latmond.core.stats import clamp
from latmond.core.units import MIB
from latmond.model.verdicts import PressureVerdict

LEAVE = 0.6  # of the threshold
PAGING = 50 * MIB  # a second


class PressureDetector:
    """Raises on `majority` high samples among the last `window`, and clears on as many well below that."""

    def __init__(self, *, enter: float = 0.4, majority: int = 6, window: int = 8) -> None:
        self.verdict = PressureVerdict()
        self._enter, self._majority = enter, majority
        self._recent: deque[float] = deque(maxlen=window)

    def observe(self, share: float) -> PressureVerdict:
        if not math.isfinite(share):
            return self.verdict
        # Counters and clocks are read apart, so a share can fall just outside 0..1.
        share = clamp(share, 0.0, 1.0)
        self._recent.append(share)
        if self.verdict.alarm:
            alarm = sum(past < LEAVE * self._enter for past in self._recent) < self._majority
        else:
            alarm = sum(past >= self._enter for past in self._recent) >= self._majority
        high = share >= self._enter
        self.verdict = PressureVerdict(alarm, alarm or high, sum(self._recent) / len(self._recent), high)
        return self.verdict


class PagingDetector:
    """Tells paging that holds up the work from the loading of a model, where stalls are not measured."""

    def __init__(self) -> None:
        self._read, self._at = 0.0, math.inf

    def observe(self, at: float, rate: float, *, short_of_memory: bool, model_limit: float | None) -> float:
        """The rate if it does harm, or else 0. Reading more than `model_limit` in one go is reading again."""
        if rate < PAGING or model_limit is None:
            self._read = 0
        else:
            self._read += rate * max(0, at - self._at)
        self._at = at
        return rate if rate >= PAGING and (short_of_memory or self._read > (model_limit or math.inf)) else 0
