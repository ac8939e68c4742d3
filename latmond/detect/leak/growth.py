"""Whether the floor of a memory series, at one time scale, rises as a leak's does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from latmond.core.stats import kendall_tau, sen_slope
from latmond.core.units import MIB
from latmond.detect.leak.floor import BUCKET, WINDOW, Floor

MIN_WINDOW = 16  # buckets
SHORTEST = 5  # buckets; fewer show no rate

MIN_GROWTH = 4 * MIB
MIN_GROWTH_SHARE = 0.025  # of the size
UNEVEN_GROWTH_SHARE = 0.3  # uneven growth may be an allocator that settles; it halves at each longer scale
MIN_TAU = 0.7
PACE = 0.5  # below this share of its pace, growth has paused or is levelling off
MINOR = 0.25  # a part of the growth that is under this share of it does not matter
LOADS = 2  # this many of the largest rises are put down to loading models
SMALLEST_MODEL = 256 * MIB
DRIFT = 10  # growth must be this many times what a random walk with the same usual fall would drift


@dataclass(frozen=True)
class Growth:
    bytes_per_second: float
    steadiness: float
    samples: int
    """The length of the window that showed it."""
    since: float
    """When it began."""
    start: float
    """The floor then."""
    grown: float
    pause: int
    """The most samples from one rise to the next."""


def find_growth(floors: Sequence[Floor], scale: int) -> Growth | None:
    """The growth in the window of one scale, if it is a leak's."""
    times, kept = list(floors[scale].times), list(floors[scale].lows)
    return _growth(times, kept, scale, floors[0].lows) if len(times) >= MIN_WINDOW else None


def _growth(times: list[float], kept: list[float], scale: int, finest: Sequence[float]) -> Growth | None:
    least = max(MIN_GROWTH, MIN_GROWTH_SHARE * kept[-1])
    least_sudden = least if scale else max(MIN_GROWTH, MINOR * least)
    if kept[-1] - min(kept[-WINDOW:]) < least_sudden:
        return None
    # At the finest scale, growth out of calm need not fill the window.
    if (tau := kendall_tau(kept[-WINDOW:])) < (0 if scale == 0 else MIN_TAU):
        return None
    window = _without_dips(kept[-WINDOW:])
    onset = _onset(times, window)
    times, lows = times[onset:], window[onset:]
    grown, length = lows[-1] - lows[0], len(lows)
    if length - 1 <= LOADS or grown < least_sudden:
        return None
    sudden = not scale and _out_of_calm(kept[:-length], lows)
    if (tau := kendall_tau(lows) if sudden else tau) < MIN_TAU:
        return None
    if releases([*kept[:-length], lows[0]], lows[0], lows[-2]) or _drifts(kept, length, scale, finest):
        return None
    steps = [b - a for a, b in pairwise(lows)]
    stretches = [(up, list(run)) for up, run in groupby(steps, lambda step: step > MINOR * grown / length)]
    rest = grown - _loaded([run for up, run in stretches if up])
    if sudden:  # The longer it has lasted, the smaller it may be.
        least = max(least_sudden, MIN_GROWTH_SHARE * (SHORTEST / length) ** 2 * lows[0])
    elif _fallen(window) > MINOR * grown or rest < (1 - MINOR) * grown:
        least = max(least, UNEVEN_GROWTH_SHARE / 2**scale * lows[0])
    if grown < least or rest < MINOR * grown:
        return None
    rate = sen_slope(times, lows)
    if rate <= 0 or _levels_off(times, lows, rate):
        return None
    pause = max((len(run) for up, run in stretches if not up), default=0) + 1
    bucket = BUCKET << scale
    return Growth(rate, tau, len(window) * bucket, times[0], lows[0], grown, pause * bucket)


def _without_dips(lows: Sequence[float]) -> list[float]:
    """Each is the median of the SHORTEST around it, which leaves a rising floor as it is."""
    if (ordered := sorted(lows)) == lows:
        return ordered
    reach = SHORTEST // 2
    padded = [*[lows[0]] * reach, *lows, *[lows[-1]] * reach]
    return [sorted(padded[at : at + SHORTEST])[reach] for at in range(len(lows))]


def _out_of_calm(before: Sequence[float], lows: Sequence[float]) -> bool:
    """Whether the floor hardly moved for a window before it grew, so that this is no warm-up or sawtooth."""
    if len(before) < WINDOW:
        return False
    calm, grown = _without_dips(before[-WINDOW:]), lows[-1] - lows[0]
    quiet = (max(calm) - min(calm)) / WINDOW < PACE * grown / len(lows)
    return quiet and _fallen([*calm, *lows]) < MINOR * grown


def _onset(times: Sequence[float], lows: Sequence[float]) -> int:
    """The bucket furthest below a line that rises at PACE of the mean rate. Growth before it was slower."""
    slope = PACE * (lows[-1] - min(lows)) / (times[-1] - times[0])
    return min(range(len(lows)), key=lambda i: lows[i] - slope * (times[i] - times[0]))


def _fallen(lows: Sequence[float]) -> float:
    return sum(a - b for a, b in pairwise(lows) if b < a)


def _loaded(rises: Sequence[Sequence[float]]) -> float:
    """What model loads could explain. A load is one jump, or a large rise that takes up to half a window."""
    loads: list[float] = []
    for rise in rises:
        loads += [sum(rise)] if sum(rise) >= SMALLEST_MODEL and len(rise) <= WINDOW // 2 else rise
    return sum(sorted(loads)[-LOADS:])


def _levels_off(times: Sequence[float], lows: Sequence[float], rate: float) -> bool:
    third = max(2, len(lows) // 3)
    early, late = sen_slope(times[:third], lows[:third]), sen_slope(times[-third:], lows[-third:])
    return late < PACE * max(rate, early)


def _drifts(kept: Sequence[float], length: int, scale: int, finest: Sequence[float]) -> bool:
    """Whether a random walk explains the growth. A walk falls further at longer scales; noise does not."""
    if scale and _fallen(kept) / len(kept) < PACE * _fallen(finest) / len(finest):
        return False
    steps = sorted(b - a for a, b in pairwise(finest))
    deviation = -steps[len(steps) // 6]  # a sixth of a walk's steps fall by a standard deviation or more
    return kept[-1] - kept[-length] < DRIFT * deviation * math.sqrt(length << scale)


def releases(lows: Sequence[float], start: float, reached: float) -> int:
    """How often memory has been as high as `reached`, and then gone at least halfway back to `start`."""
    count, high = 0, False
    for low in lows:
        if low >= reached:
            high = True
        elif high and low <= (start + reached) / 2:
            count, high = count + 1, False
    return count
