"""What normal latency looks like, and the thresholds that follow from it, all as log latencies."""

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
SETTLED = 150  # with fewer samples the baseline is provisional
HELD_BACK = 5  # samples that wait to be learned, since a disturbance is noticed a little after it starts
HELD_BACK_SHARE = 0.1  # a longer history holds back this share of its length, to keep out a slow ramp
MAX_WAITING = 200
REFIT_SHARE = 0.04  # the thresholds are fitted again once this share of the samples is new

SLOW_SPREADS = 1.3  # a probe is slow this many spreads above the median
SLOW_RANGE = (math.log(1.1), math.log(1.45))
TAIL = 0.98  # the slow threshold also clears this quantile, for devices that have slow bursts
PROVISIONAL_SLOW = math.log(2.0)
STEADY_SPREAD = 0.08  # a device that varies less than this can be trusted after a short history
STEADY_SAMPLES = 40  # it takes this many samples to show that
MIN_STEP = math.log(1.2)  # a smaller change counts only if it lasts
STALL_RANGE = (math.log(1.8), math.log(3.5))
STALL_MARGIN = math.log(1.5)  # a stall is this far above the tail
LONE_STALL = math.log(2.0)  # a busy sibling hyperthread nearly halves a probe's speed now and then
SCATTER = math.log(1.4)
CLEAR_SHARE = 0.75  # an alarm clears below the level that raised it, so that it does not flap


@dataclass(frozen=True)
class Thresholds:
    """A baseline's median `level`, and how far above that level a probe is slow, a stall and so on."""

    level: float
    spread: float
    tail: float
    slow: float
    step: float
    """A slowdown beyond this raises an alarm within a few probes."""
    stall: float
    lone_stall: float
    """A stall that does not follow another counts towards an alarm only beyond this."""
    scatter: float
    """The distance between the quartiles at which probes are scattered."""
    drift: float
    """How far the learned samples have risen since the level was pinned."""
    slow_rate: float
    """The share of the learned samples that are slow."""
    stall_rate: float
    provisional: bool

    @property
    def clear(self) -> float:
        return CLEAR_SHARE * self.slow


def _stored_level(steps: object) -> float:
    if type(steps) is not int or abs(steps) > LOG_LIMIT * STATE_STEPS:
        raise ValueError("the stored baseline holds something that is no latency")
    return steps / STATE_STEPS


class Baseline:
    """The latest healthy samples. Each waits before it is learned, so that it can still be withdrawn."""

    def __init__(self, *, under_load: bool = False) -> None:
        self.thresholds: Thresholds | None = None
        self.under_load = under_load
        """Such a baseline stays provisional, and is used only until there is a calm one."""
        self._learned: deque[float] = deque(maxlen=CAPACITY)
        self._waiting: deque[float] = deque(maxlen=MAX_WAITING)
        self._unfitted = 0
        self._sensitivity = 1.0
        self._ceiling: float | None = None

    @property
    def pinned(self) -> bool:
        """Whether it has been full once. From then on its level can fall, but not rise."""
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
        """Queue a sample. While an alarm is `in_doubt`, nothing leaves the queue to be learned."""
        self._waiting.append(value)
        if in_doubt:
            return
        while len(self._waiting) > max(HELD_BACK, HELD_BACK_SHARE * len(self._learned)):
            self._learned.append(self._waiting.popleft())
            self._unfitted += 1
        enough = len(self._learned) + HELD_BACK >= FIRST_VERDICT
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
        provisional = count < SETTLED or self.under_load
        if provisional:
            steady = count >= STEADY_SAMPLES and max(width, tail) <= STEADY_SPREAD and not self.under_load
            slow = MIN_STEP if steady else PROVISIONAL_SLOW
        else:
            # A short history has not yet shown how far the level of a noisy device wanders.
            allowance = math.sqrt(CAPACITY / count) if width > STEADY_SPREAD else 1
            slow = clamp(max(SLOW_SPREADS * width * allowance, tail), *SLOW_RANGE)
        slow = self._scaled(slow)
        stall = self._scaled(STALL_RANGE[0] if count < SETTLED else clamp(tail + STALL_MARGIN, *STALL_RANGE))
        if count == CAPACITY:
            # If the level followed a slow drift upwards, the drift would never raise an alarm.
            if self._ceiling is None:
                self._ceiling = level
            level = min(level, self._ceiling)
        self.thresholds = Thresholds(
            level=level,
            spread=width,
            slow=slow,
            step=max(slow, self._scaled(MIN_STEP)),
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
