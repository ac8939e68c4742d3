"""Growth so fast that it cannot wait for the rules of a steady leak."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from latmond.core.stats import sen_slope
from latmond.detect.leak.floor import BUCKET
from latmond.detect.leak.growth import LOADS, MIN_GROWTH, MINOR, PACE, SHORTEST, Growth, releases

RUNAWAY_WINDOW = SHORTEST * BUCKET
PART = BUCKET + 1  # the longest parts of which SHORTEST still begin within the window
HORIZON = 450  # a runaway uses up the room within this many samples: a little over half an hour at 5 s


def find_runaway(
    times: Sequence[float], used: Sequence[float], room: float, earlier_lows: Sequence[float]
) -> Growth | None:
    """Even growth through the window, fast enough to use up the room soon."""
    starts = range(0, RUNAWAY_WINDOW, PART)
    grown = min(used[starts[-1] :]) - min(used[:PART])
    if grown < MIN_GROWTH or grown / starts[-1] * HORIZON < room:
        return None
    lows = [min(used[start : start + PART]) for start in starts]
    if min(b - a for a, b in pairwise(lows)) < PACE * grown / (len(lows) - 1):
        return None
    # Memory that was given back only once could be a model that was unloaded.
    if releases(earlier_lows, lows[0], lows[-3]) > 1:
        return None
    at = [times[start] for start in starts]
    return Growth(sen_slope(at, lows), 1.0, RUNAWAY_WINDOW, at[0], lows[0], grown, BUCKET)


def grows_throughout(used: Sequence[float]) -> bool:
    """False for model loads: memory stands still before or after them, or just once between two."""
    floor = list(accumulate(reversed(used), min))[::-1]
    least = MINOR * (floor[-1] - floor[0]) / len(floor)
    rises = [at for at, (a, b) in enumerate(pairwise(floor), 1) if b - a >= least]
    if len(rises) <= LOADS:
        return False
    *_, second, longest = sorted(b - a for a, b in pairwise(rises))
    return max(rises[0], len(floor) - rises[-1]) <= longest and PACE * longest <= second
