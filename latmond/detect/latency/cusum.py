"""Adds up the evidence that a latency incident has begun. Each sum is a CUSUM, as a share of its limit."""

import math
from dataclasses import dataclass

from latmond.core.stats import clamp
from latmond.detect.latency.baseline import Thresholds

STEP_LIMIT = 5.0
STEPS = (-0.5, 1.0)  # a fast probe says less: under contention many still slip through
FULL_STEP = 0.55  # of the sharp gate: a sample this far from it counts in full
LASTING_LIMIT = 80.0
STALL_LIMIT = 11.0  # a log likelihood ratio: six stalls close together, where they are normally rare
USUAL_STALL_RATES = (0.02, 0.2)
MIN_BAD_STALL_RATE = 0.15
BAD_STALL_FACTOR = 3.0
SUSPECT = 0.4  # of any limit
LASTING_DOUBT = 0.05  # early, or the slow samples are learned and widen the gate that should catch them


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
    def __init__(self) -> None:
        self.score = 0.0
        """That of the leading sum. At 1 it raises the alarm."""
        self._step, self._lasting, self._stalls = _Sum(), _Sum(), _Sum()
        self._after_stall = False

    def add(self, excess: float, thresholds: Thresholds) -> None:
        step = (excess - thresholds.step) / (FULL_STEP * thresholds.step)
        self._step.add(clamp(step, *STEPS) / STEP_LIMIT)
        self._lasting.add((1 if excess > thresholds.slow else -1) / LASTING_LIMIT)
        usual = clamp(thresholds.stall_rate, *USUAL_STALL_RATES)
        bad = max(MIN_BAD_STALL_RATE, BAD_STALL_FACTOR * usual)
        counts = excess > (thresholds.stall if self._after_stall else thresholds.lone_stall)
        self._after_stall = excess > thresholds.stall
        odds = bad / usual if counts else (1 - bad) / (1 - usual)
        self._stalls.add(math.log(odds) / STALL_LIMIT)
        # Rounded, so that five fifths make a whole.
        self.score = round(max(self._step.score, self._lasting.score, self._stalls.score), 9)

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
        return max(self._step, self._lasting, self._stalls, key=lambda each: each.score).age
