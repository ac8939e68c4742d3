"""Adds up the evidence that a latency incident has begun. Each sum is a CUSUM, as a share of its limit."""

import math
from dataclasses import dataclass

from latmond.core.stats import clamp
from latmond.detect.latency.baseline import Thresholds

STEP_LIMIT = 5.0  # probes that are clearly beyond the step threshold
STEP_WEIGHTS = (-0.5, 1.0)  # a fast probe counts for less, since many still slip through under contention
FULL_WEIGHT = 0.55  # a probe counts in full once it differs from the step threshold by this share of it
EXPLAINED_LIMIT = 4.0  # slow probes, while the sensors show a cause
LASTING_LIMIT = 80.0  # by how many the slow probes must outnumber the others
STALL_LIMIT = 11.0  # a log likelihood ratio: six stalls close together, where they are normally rare
USUAL_STALL_RATES = (0.02, 0.2)
SUSPECT = 0.4  # a sum that has come this far makes the verdict suspect
LASTING_DOUBT = 0.05  # learning stops this early, or the slow probes would raise their own threshold


@dataclass(slots=True)
class _Sum:
    score: float = 0.0
    age: int = 0

    def add(self, step: float) -> None:
        self.score += step
        self.age += 1
        if self.score <= 0:
            self.score, self.age = 0.0, 0


class Onset:
    """Four sums: for a large step, a small one that lasts, stalls that keep coming, and a visible cause."""

    def __init__(self) -> None:
        self.score = 0.0
        """The largest of the sums. At 1 it raises the alarm."""
        self._step, self._lasting, self._stalls, self._explained = _Sum(), _Sum(), _Sum(), _Sum()
        self._after_stall = False

    def add(self, excess: float, thresholds: Thresholds, *, explained: bool) -> None:
        # Contention lets many probes through at full speed, so those take back little of the evidence.
        fast = clamp(EXPLAINED_LIMIT * thresholds.slow_rate, 1 / EXPLAINED_LIMIT, 1)
        self._explained.add((1 if explained and excess > thresholds.explained else -fast) / EXPLAINED_LIMIT)
        step = (excess - thresholds.step) / (FULL_WEIGHT * thresholds.step)
        self._step.add(clamp(step, *STEP_WEIGHTS) / STEP_LIMIT)
        self._lasting.add((1 if excess > thresholds.lasting else -1) / LASTING_LIMIT)
        usual = clamp(thresholds.stall_rate, *USUAL_STALL_RATES)
        bad = math.sqrt(usual)  # the rate in an incident: 14% where 2% is usual, and 45% where 20% is
        counts = excess > (thresholds.stall if self._after_stall else thresholds.lone_stall)
        self._after_stall = excess > thresholds.stall
        odds = bad / usual if counts else (1 - bad) / (1 - usual)
        self._stalls.add(math.log(odds) / STALL_LIMIT)
        # Without rounding, a sum of fractions could stop just short of 1.
        self.score = round(self._leader.score, 9)

    @property
    def _leader(self) -> _Sum:
        return max(self._step, self._lasting, self._stalls, self._explained, key=lambda each: each.score)

    def slow_threshold(self, thresholds: Thresholds) -> float:
        """What the leading sum counts as slow, where that may be less than the baseline does."""
        if self._leader is self._explained:
            return thresholds.explained
        return thresholds.lasting if self._leader is self._lasting and thresholds.provisional else math.inf

    @property
    def suspect(self) -> bool:
        return self.score >= SUSPECT

    @property
    def in_doubt(self) -> bool:
        """The latest samples should wait before they are learned."""
        return self.score >= SUSPECT or self._lasting.score >= LASTING_DOUBT

    @property
    def age(self) -> int:
        """Samples since the leading sum was last zero, which dates the onset."""
        return self._leader.age
