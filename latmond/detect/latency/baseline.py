"""What normal latency looks like, and the thresholds that follow from it, all as log latencies."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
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
MAX_KEPT = 24  # earlier levels, which is enough for a clock that varies fivefold
REFIT_SHARE = 0.04  # the thresholds are fitted again once this share of the samples is new

SLOW_SPREADS = 1.3  # a probe is slow this many spreads above the median
SLOW_RANGE = (math.log(1.1), math.log(1.45))
TAIL = 0.98  # the slow threshold also clears this quantile, for devices that have slow bursts
PROVISIONAL_SLOW = math.log(2.0)
EXPLAINED_SLOW = math.log(1.4)  # any baseline can tell this much, once the sensors show a cause
STEADY_SPREAD = 0.08  # a device that varies less than this can be trusted after a short history
STEADY_SAMPLES = 40  # it takes this many samples to show that
MIN_STEP = math.log(1.2)  # a smaller change counts only if it lasts
STALL_RANGE = (math.log(1.8), math.log(3.5))
STALL_MARGIN = math.log(1.5)  # a stall is this far above the tail
LONE_STALL = math.log(2.0)  # a busy sibling hyperthread nearly halves a probe's speed now and then
SECOND_SPEED = 0.2  # a device that is this often far slower than its median has two usual speeds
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
    lasting: float
    """A slowdown beyond this raises an alarm if it lasts. It is below `slow` only while provisional."""
    explained: float
    """A probe beyond this counts in full towards an alarm while the sensors show a cause."""
    creep: float
    """A steady rise by this much raises an alarm, however young the baseline is."""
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


def _stored_samples(state: object, limit: int) -> list[float]:
    if not isinstance(state, list) or len(state) > limit:
        raise ValueError("the stored baseline is malformed")
    return [_stored_level(each) for each in state]


def _steps(values: Sequence[float]) -> list[int]:
    return [round(value * STATE_STEPS) for value in values]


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
        self._kept: dict[float, list[float]] = {}
        """Each level that it has had, with samples that show how probes varied there."""

    @property
    def pinned(self) -> bool:
        """Whether it has been full once. From then on its level can fall, but not rise."""
        return self._ceiling is not None

    def state(self) -> dict[str, Any]:
        """What is learned, fit for JSON. Samples that still wait are left out."""
        return {
            "version": STATE_VERSION,
            "learned": _steps(self._learned),
            "ceiling": None if self._ceiling is None else round(self._ceiling * STATE_STEPS),
            "under_load": self.under_load,
            "kept": [_steps([level, *samples]) for level, samples in self._kept.items()],
        }

    @classmethod
    def restore(cls, state: object) -> Self:
        """The baseline that `state()` described. Raises ValueError for anything else."""
        match state:
            case {
                "version": version,
                "learned": list(learned),
                "ceiling": ceiling,
                "under_load": bool(load),
                **rest,
            }:
                if type(version) is not int or version != STATE_VERSION or len(learned) > CAPACITY:
                    raise ValueError("the stored baseline is of another version")
            case _:
                raise ValueError("the stored baseline is malformed")
        baseline = cls(under_load=load)
        baseline._learned.extend(map(_stored_level, learned))
        baseline._ceiling = None if ceiling is None else _stored_level(ceiling)
        kept = rest.get("kept", [])
        if not isinstance(kept, list) or len(kept) > MAX_KEPT:
            raise ValueError("the stored baseline is malformed")
        for each in kept:
            if len(values := _stored_samples(each, 1 + SETTLED)) <= FIRST_VERDICT - HELD_BACK:
                raise ValueError("the stored baseline is malformed")
            baseline._kept[values[0]] = values[1:]
        if len(learned) + HELD_BACK >= FIRST_VERDICT:
            baseline._fit()
        return baseline

    @property
    def slowest(self) -> float:
        """The slowest level that it has had."""
        return max([*self._kept, self.thresholds.level if self.thresholds else -LOG_LIMIT])

    def replaced_by(self, samples: Sequence[float]) -> "Baseline":
        """A baseline of these samples, which keeps this one's levels to return to."""
        fresh = Baseline()
        fresh._kept, fresh._sensitivity = dict(self._kept), self._sensitivity
        for value in samples:
            fresh.offer(value)
        return fresh

    def returned_to(self, latest: Sequence[float]) -> "Baseline | None":
        """The earlier, slower baseline that all but one of these probes fit, if there is one."""
        if not self.thresholds:
            return None
        middle, floor = median(latest), self.thresholds.level + CLEAR_SHARE * self.thresholds.lasting
        slower = [level for level in self._kept if level > floor]
        if not slower or middle <= floor:
            return None
        level = min(slower, key=lambda each: abs(each - middle))
        samples = self._kept[level]
        tolerance = clamp(spread(sorted(samples)), SLOW_RANGE[0], MIN_STEP)
        if sum(abs(value - level) > tolerance for value in latest) > 1:
            return None
        earlier, shift = self.replaced_by([]), level - median(samples)
        earlier._learned.extend(clamp(value + shift, -LOG_LIMIT, LOG_LIMIT) for value in samples)
        earlier._ceiling = None if self._ceiling is None else max(self._ceiling, level)
        earlier._fit()
        return earlier

    def unlearn(self, count: int) -> None:
        """Forget the latest samples and the levels that they led to. A pinned level stays."""
        if self.pinned:
            return
        count -= len(self._waiting)
        self._waiting.clear()
        for _ in range(min(count, len(self._learned) + HELD_BACK - FIRST_VERDICT)):
            self._learned.pop()
        middle = median(self._learned)
        self._kept = {level: samples for level, samples in self._kept.items() if level <= middle}
        self._fit()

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
            lasting = slow = MIN_STEP if steady else PROVISIONAL_SLOW
            if not self.under_load:
                # A short history that has had a slow burst has shown only a part of its tail.
                bursts = min(2 * tail, SLOW_RANGE[1]) if tail > 2 * width else 0.0
                lasting = clamp(max(SLOW_SPREADS * width, bursts), MIN_STEP, slow)
        else:
            # A short history has not yet shown how far the level of a noisy device wanders.
            allowance = math.sqrt(CAPACITY / count) if width > STEADY_SPREAD else 1
            lasting = slow = clamp(max(SLOW_SPREADS * width * allowance, tail), *SLOW_RANGE)
        slow = self._scaled(slow)
        stall = self._scaled(STALL_RANGE[0] if count < SETTLED else clamp(tail + STALL_MARGIN, *STALL_RANGE))
        explained = self._scaled(EXPLAINED_SLOW)
        lasting = self._scaled(lasting)
        if (second := quantile(ordered, 1 - SECOND_SPEED) - middle) > STALL_RANGE[0]:
            slow, lasting, stall, explained = (
                max(each, second + MIN_STEP) for each in (slow, lasting, stall, explained)
            )
        if count == CAPACITY and self._ceiling is None:
            self._ceiling = level
        if self._ceiling is not None:
            # If the level followed a slow drift upwards, the drift would never raise an alarm.
            level = min(level, self._ceiling)
        self.thresholds = Thresholds(
            level=level,
            spread=width,
            slow=slow,
            step=max(slow, self._scaled(MIN_STEP)),
            lasting=lasting,
            explained=explained,
            creep=self._scaled(SLOW_RANGE[0]),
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
        if not self.under_load:
            self._keep(level)

    def _keep(self, level: float) -> None:
        near = (each for each in self._kept if abs(each - level) < CLEAR_SHARE * SLOW_RANGE[0])
        level = next(near, level)
        if len(self._kept.get(level, ())) < min(len(self._learned), SETTLED):
            self._kept[level] = list(self._learned)[-SETTLED:]
        if len(self._kept) > MAX_KEPT:
            del self._kept[min(self._kept)]
