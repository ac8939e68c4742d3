"""Names the shape of a latency incident. All samples are log latencies, oldest first."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from latmond.core.stats import clamp, quantile, spread
from latmond.detect.latency.baseline import MIN_STEP, Thresholds
from latmond.model.evidence import Evidence, Fact
from latmond.model.verdicts import Signal

SHAPE_WINDOW = 60
SCATTER_TAIL = 0.25  # scatter is measured between the quartiles, which lone stalls do not move
SCATTER_SPREADS = 2.0  # and must be this many times the baseline's spread

SPIKE_WINDOWS = (30, 120)  # the first few stalls of an incident are always close together
SPIKE_SHARES = (0.08, 0.35)  # fewer stalls add nothing to a slowdown, and more are scatter

TREND_WINDOWS = (640, 320, 160, 80, 40, 20)
CREEP_WINDOWS = (240, 480, 960, 1920, 3840)  # a slower creep is caught because the level is pinned
TREND_PARTS = 4
MIN_PART_RISE = 0.15  # each part's share of the rise; a step puts it all in one or two parts
MIN_TREND = 0.5  # as a share of the slow threshold
MIN_TREND_SCATTERS = 2.0  # a rise of less than this many times the scatter could be noise
OUTLINE = 160  # samples kept of a whole incident


class Outline:
    """Evenly spaced samples of an incident and its `lead_in`, which show a ramp too slow for the windows."""

    def __init__(self, lead_in: Sequence[float]) -> None:
        self.values: list[float] = []
        self.stride, self.seen = 1, 0
        for value in lead_in:
            self.add(value)

    def add(self, value: float) -> None:
        if self.seen % self.stride == 0:
            self.values.append(value)
        self.seen += 1
        if len(self.values) == OUTLINE:
            self.values, self.stride = self.values[::2], 2 * self.stride


def is_scattered(ordered: Sequence[float], thresholds: Thresholds, *, past: float = 0.0) -> bool:
    """Far more varied than the baseline, and on the slow side of it."""
    wide = spread(ordered, SCATTER_TAIL) > max(thresholds.scatter, SCATTER_SPREADS * thresholds.spread)
    return wide and quantile(ordered, 1 - SCATTER_TAIL) > thresholds.level + max(thresholds.clear, past)


def describe(
    history: Sequence[float], outline: Outline, age: int, thresholds: Thresholds
) -> dict[Signal, Evidence]:
    """The evidence for each signal that fits an incident of `age` samples. There is always at least one."""
    ordered = sorted(history[-min(age, SHAPE_WINDOW) :])
    middle = quantile(ordered, 0.5)
    slow = middle > thresholds.level + thresholds.clear
    wider = history[-int(clamp(age, *SPIKE_WINDOWS)) :]
    limit = max(middle, thresholds.level) + thresholds.stall
    stalls = sum(value > limit for value in wider)
    least, most = SPIKE_SHARES
    spiky = (least * max(len(wider), SHAPE_WINDOW) if slow else 1) <= stalls <= most * len(wider)
    # Lone stalls explain a wide spread only if the other probes are steady.
    scattered = is_scattered([value for value in ordered if value <= limit or not spiky], thresholds)
    found = {}
    if slow:
        ratio = math.exp(middle - thresholds.level)
        found[Signal.SLOWDOWN] = Evidence(Fact.SLOWER, ratio, window=len(ordered))
    if spiky and not scattered:
        found[Signal.SPIKES] = Evidence(Fact.STALLS, stalls, window=len(wider))
    if scattered:
        now, usual = math.exp(spread(ordered)), math.exp(thresholds.spread)
        found[Signal.VARIANCE] = Evidence(Fact.VARIES, now, usual, len(ordered))
    elif not found:  # Its spread may be no wider than usual, so that would be no evidence.
        worst = math.exp(max(wider) - thresholds.level)
        found[Signal.VARIANCE] = Evidence(Fact.PEAKED, worst, window=len(wider))
    if slow and (trend := _trend(history, outline, thresholds)):
        found[Signal.TREND] = trend
    return found


def _trend(history: Sequence[float], outline: Outline, thresholds: Thresholds) -> Evidence | None:
    least = MIN_TREND * thresholds.slow
    if outline.seen > max(TREND_WINDOWS) and (rise := _gradual_rise(outline.values)) >= least:
        return Evidence(Fact.ROSE, math.expm1(rise), window=outline.seen)
    for window in TREND_WINDOWS:
        if window <= len(history) and (rise := _gradual_rise(history[-window:])) >= least:
            return Evidence(Fact.ROSE, math.expm1(rise), window=window)
    if thresholds.drift >= least:
        return Evidence(Fact.DRIFTED, math.expm1(thresholds.drift))
    return None


def creep_age(history: Sequence[float], thresholds: Thresholds, slowest: float) -> int:
    """For how many samples latency has risen steadily, to beyond the `slowest` healthy level. Usually 0."""
    if len(history) < min(CREEP_WINDOWS):
        return 0
    if median(history[-SHAPE_WINDOW:]) <= slowest + MIN_TREND * thresholds.creep:
        return 0
    for window in sorted({min(each, len(history)) for each in CREEP_WINDOWS}):
        values = history[-window:]
        # The level of a restless device wanders by more than a creep does.
        if _gradual_rise(values) >= thresholds.creep and max(map(spread, _parts(values))) < MIN_STEP:
            return window - window // TREND_PARTS
    return 0


def _parts(values: Sequence[float]) -> list[list[float]]:
    size = len(values) // TREND_PARTS
    starts = range(len(values) % TREND_PARTS, len(values), size)
    return [sorted(values[start : start + size]) for start in starts]


def _gradual_rise(values: Sequence[float]) -> float:
    """The rise from the first quarter's median to the last's, or 0 unless every quarter adds to it."""
    parts = _parts(values)
    levels = [quantile(part, 0.5) for part in parts]
    rise = levels[-1] - levels[0]
    if any(b - a < MIN_PART_RISE * rise for a, b in pairwise(levels)):
        return 0.0
    noise = median(spread(part, SCATTER_TAIL) for part in parts)
    return rise if rise > MIN_TREND_SCATTERS * noise else 0.0
