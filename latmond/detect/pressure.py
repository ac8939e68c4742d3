"""Sustained CPU pressure: tasks waiting for a CPU, or a cgroup being throttled."""

import math
from collections import deque

from latmond.core.stats import clamp
from latmond.model.verdicts import PressureVerdict

WINDOW = 8
MAJORITY = 6
LEAVE = 0.6  # of the threshold


class PressureDetector:
    """Raises on 6 high samples among the last 8, and clears on 6 well below the threshold."""

    def __init__(self, *, enter: float = 0.4) -> None:
        self.verdict = PressureVerdict()
        self._enter = enter
        self._recent: deque[float] = deque(maxlen=WINDOW)

    def observe(self, share: float) -> PressureVerdict:
        if not math.isfinite(share):
            return self.verdict
        # Counters and clocks are read apart, so a share can fall just outside 0..1.
        share = clamp(share, 0.0, 1.0)
        self._recent.append(share)
        if self.verdict.alarm:
            alarm = sum(past < LEAVE * self._enter for past in self._recent) < MAJORITY
        else:
            alarm = sum(past >= self._enter for past in self._recent) >= MAJORITY
        high = share >= self._enter
        self.verdict = PressureVerdict(alarm, alarm or high, sum(self._recent) / len(self._recent), high)
        return self.verdict
