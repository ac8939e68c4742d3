"""Robust statistics over short sequences, in plain Python so that the daemon need not load numpy."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median


def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolated, from values that are already sorted. There must be at least one."""
    position = share * (len(ordered) - 1)
    index = int(position)
    if index == position:
        return ordered[index]
    return ordered[index] + (ordered[index + 1] - ordered[index]) * (position - index)


def spread(ordered: Sequence[float], tail: float = 0.1) -> float:
    """The range of sorted values without the share `tail` at each end: by default p90 - p10."""
    return quantile(ordered, 1 - tail) - quantile(ordered, tail)


def sen_slope(xs: Sequence[float], ys: Sequence[float]) -> float:
    """The median slope between all pairs of points (Theil-Sen); 0 if no two differ in x."""
    pairs = combinations(zip(xs, ys, strict=True), 2)
    slopes = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairs if x1 != x0]
    return median(slopes) if slopes else 0.0


def kendall_tau(values: Sequence[float]) -> float:
    """From -1 (always falling) to 1 (always rising). Ties count as 0, so a lone step scores about 0.5."""
    earlier: list[float] = []  # kept sorted, which is far quicker than comparing each pair
    score = 0
    for value in values:
        place = bisect_right(earlier, value)
        score += bisect_left(earlier, value) - (len(earlier) - place)
        earlier.insert(place, value)
    return score / math.comb(len(values), 2) if score else 0.0


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None
    """Of the sample, over n - 1. None for a single value."""
    min: float
    median: float
    p95: float
    p99: float
    max: float


def summarize(values: Iterable[float]) -> Summary:
    """There must be at least one value."""
    ordered = sorted(values)
    mean = fmean(ordered)
    # statistics.stdev works in exact fractions, which is too slow for a million samples.
    squares = math.fsum((value - mean) ** 2 for value in ordered)
    deviation = math.sqrt(squares / (len(ordered) - 1)) if len(ordered) > 1 else None
    p50, p95, p99 = (quantile(ordered, share) for share in (0.5, 0.95, 0.99))
    return Summary(mean, deviation, ordered[0], p50, p95, p99, ordered[-1])
