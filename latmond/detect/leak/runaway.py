"""Growth so fast that it cannot wait for the rules of a steady leak."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from latmond.core.stats import sen_slope
from latmond.detect.leak.floor import MIN_GROWTH, Growth, releases

RUNAWAY_WINDOW = 35
PART = 8  # samples in each part of the window
HORIZON = 450  # a runaway uses up the room within this many samples: a little over half an hour at 5 s
MIN_PART_PACE = 0.6  # each part grows at this share of the mean pace or more, unlike two model loads in a row
SAWTOOTH_RELEASES = 2  # memory that was given back only once could be a model that was unloaded
STANDSTILL = 0.25  # below this share of its mean pace, the floor stands still


def find_runaway(
    times: Sequence[float], used: Sequence[float], room: float, earlier_lows: Sequence[float]
) -> Growth | None:
    """Even growth through the window, fast enough to use up the room soon."""
    starts = range(0, RUNAWAY_WINDOW, PART)
    lows = [min(used[start : start + PART]) for start in starts]
    grown = lows[-1] - lows[0]
    if grown < MIN_GROWTH or grown / starts[-1] * HORIZON < room:
        return None
    if min(b - a for a, b in pairwise(lows)) < MIN_PART_PACE * grown / (len(lows) - 1):
        return None
    if releases(earlier_lows, lows[0], lows[-3]) >= SAWTOOTH_RELEASES:
        return None
    at = [times[start] for start in starts]
    return Growth(sen_slope(at, lows), at[-1] - at[0], 1.0, RUNAWAY_WINDOW, lows[0], grown)


def grows_throughout(used: Sequence[float]) -> bool:
    """False for a model load: memory stands still before or after it, for longer than it pauses midway."""
    floor = list(accumulate(reversed(used), min))[::-1]
    least = STANDSTILL * (floor[-1] - floor[0]) / len(floor)
    rises = [at for at, (a, b) in enumerate(pairwise(floor), 1) if b - a >= least]
    longest = max((b - a - 1 for a, b in pairwise(rises)), default=0)
    return bool(rises) and max(rises[0] - 1, len(floor) - 1 - rises[-1]) <= longest
