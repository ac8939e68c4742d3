"""What normal latency looks like, and the limits that follow from it. All levels are log latencies."""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from typing import Any, Self

from latmond.core.stats import clamp, quantile, spread

STATE_VERSION = 1
STATE_STEPS = 10_000  # stored levels are whole hundredths of a percent
LOG_LIMIT = 300.0  # keeps the ratio of any two samples finite

FIRST_VERDICT = 20
CAPACITY = 1000
SETTLED = 150  # samples; with fewer the baseline is provisional
HELD_BACK = 5  # a disturbance is noticed a little after it starts
HELD_BACK_SHARE = 0.1  # of the samples learned: an older baseline can afford to wait longer
MAX_WAITING = 200
REFIT_SHARE = 0.04  # of the samples learned

GATE_SPREADS = 1.3
TAIL = 0.98  # the slow also clears this quantile, for devices that have slow bursts
MIN_GATE = math.log(1.1)
MAX_GATE = math.log(1.45)
PROVISIONAL_GATE = math.log(2.0)
EARLY_GATE = math.log(1.2)  # replaces it once a device has proved steady
EARLY_SAMPLES, EARLY_SPREAD = 40, 0.08
STEADY_SPREADS = (0.06, 0.1)  # the allowance for a short history goes from none to all of it
SHARP = math.log(1.2)  # less than this must last
STALLS = (math.log(1.8), math.log(3.5))
LONE_STALL = math.log(2.0)  # a busy sibling hyperthread nearly halves a probe's speed now and then
STALL_MARGIN = math.log(1.5)  # above the tail
SCATTER = math.log(1.4)
EXIT = 0.75  # of the slow


@dataclass(frozen=True)
class Thresholds:
    """A fitted baseline. `slow`, `sharp`, `tail`, `stall` and `creep` are distances above `level`."""

    level: float
    spread: float
    slow: float
    step: float
    tail: float
    stall: float
    lone_stall: float
    """What a stall must pass to count towards an alarm, unless it follows another."""
    scatter: float
    drift: float
    """How far the learned samples have risen since the level was pinned."""
    slow_rate: float
    """The share of normal samples beyond the slow."""
    stall_rate: float
    provisional: bool

    @property
    def clear(self) -> float:
        return EXIT * self.slow


def _stored_level(steps: object) -> float:
    if type(steps) is not int or abs(steps) > LOG_LIMIT * STATE_STEPS:
        raise ValueError("the stored baseline holds something that is no latency")
    return steps / STATE_STEPS


class Baseline:
    """The latest healthy samples. Each waits before it is learned, so that it can still be withdrawn."""

    def __init__(self, first_fit: int = FIRST_VERDICT, *, under_load: bool = False) -> None:
        self.thresholds: Thresholds | None = None
        self.under_load = under_load
        """It stands in until there is a calm one, and stays provisional."""
        self._first_fit = first_fit
        self._learned: deque[float] = deque(maxlen=CAPACITY)
        self._waiting: deque[float] = deque(maxlen=MAX_WAITING)
        self._unfitted = 0
        self._sensitivity = 1.0
        self._ceiling: float | None = None

    @property
    def pinned(self) -> bool:
        """It has seen a full window, and its level will not rise above that one's."""
        return self._ceiling is not None

    def state(self) -> dict[str, Any]:
        """What is learned, fit for JSON. Samples that still wait are left out."""
        return {
            "version": STATE_VERSION,
            "learned": [round(value * STATE_STEPS) for value in self._learned],
            "ceiling": None if self._ceiling is None else round(self._ceiling * STATE_STEPS),
            "under_load": self.under_load,
        }

    @classmethod
    def restore(cls, state: object) -> Self:
        """The baseline that `state()` described. Raises ValueError for anything else."""
        match state:
            case {"version": version, "learned": list(learned), "ceiling": ceiling, "under_load": bool(load)}:
                if type(version) is not int or version != STATE_VERSION or len(learned) > CAPACITY:
                    raise ValueError("the stored baseline is of another version")
            case _:
                raise ValueError("the stored baseline is malformed")
        baseline = cls(under_load=load)
        baseline._learned.extend(map(_stored_level, learned))
        baseline._ceiling = None if ceiling is None else _stored_level(ceiling)
        if len(learned) + HELD_BACK >= FIRST_VERDICT:
            baseline._fit()
        return baseline

    def tune(self, sensitivity: float) -> None:
        if sensitivity != self._sensitivity:
            self._sensitivity = sensitivity
            if self.thresholds:
                self._fit()

    def offer(self, value: float, *, in_doubt: bool = False) -> None:
        """While in doubt samples only queue. If no alarm follows they are learned, stalls included."""
        self._waiting.append(value)
        if in_doubt:
            return
        while len(self._waiting) > max(HELD_BACK, HELD_BACK_SHARE * len(self._learned)):
            self._learned.append(self._waiting.popleft())
            self._unfitted += 1
        enough = len(self._learned) + HELD_BACK >= self._first_fit
        if enough and self._unfitted >= REFIT_SHARE * len(self._learned):
            self._fit()

    def withdraw(self, count: int = MAX_WAITING) -> None:
        """Forget the latest samples that are still waiting: by default, all."""
        for _ in range(min(count, len(self._waiting))):
            self._waiting.pop()

    def _scaled(self, distance: float) -> float:
        return math.log1p(math.expm1(distance) / self._sensitivity)

    def _fit(self) -> None:
        ordered = sorted(self._learned)
        count = len(ordered)
        level = middle = quantile(ordered, 0.5)
        width, tail = spread(ordered), quantile(ordered, TAIL) - middle
        # A short history has not yet shown how far the level wanders, unless the device is steady.
        steady, restless = STEADY_SPREADS
        allowance = (CAPACITY / count) ** (clamp((width - steady) / (restless - steady), 0, 1) / 2)
        slow = clamp(max(GATE_SPREADS * width * allowance, tail), MIN_GATE, MAX_GATE)
        provisional = count < SETTLED or self.under_load
        if provisional:
            proved = count >= EARLY_SAMPLES and max(width, tail) <= EARLY_SPREAD and not self.under_load
            slow = EARLY_GATE if proved else PROVISIONAL_GATE
        slow = self._scaled(slow)
        stall = self._scaled(STALLS[0] if count < SETTLED else clamp(tail + STALL_MARGIN, *STALLS))
        if count == CAPACITY:
            # Pinned by the first full window, so that creep adds up.
            if self._ceiling is None:
                self._ceiling = level
            level = min(level, self._ceiling)
        self.thresholds = Thresholds(
            level=level,
            spread=width,
            slow=slow,
            step=max(slow, self._scaled(SHARP)),
            tail=tail,
            stall=stall,
            lone_stall=max(stall, self._scaled(LONE_STALL)),
            scatter=self._scaled(SCATTER),
            drift=middle - level,
            slow_rate=1 - bisect_right(ordered, middle + slow) / count,
            stall_rate=1 - bisect_right(ordered, level + stall) / count,
            provisional=provisional,
        )
        self._unfitted = 0
