"""The floor of a memory series at one time scale."""

from collections import deque
from typing import Any

from latmond.core.stats import sen_slope
from latmond.detect.leak import state as leak_state

BUCKET = 7  # samples, at the finest scale
WINDOW = 24  # buckets
KEPT = 72  # buckets; those before the window show whether growth was given back before


class Floor:
    """The minima of buckets of samples. Each scale doubles the bucket."""

    def __init__(self, scale: int) -> None:
        self.times: deque[float] = deque(maxlen=WINDOW)
        self.lows: deque[float] = deque(maxlen=KEPT)
        self._parts = 2 if scale else BUCKET
        self._open: list[tuple[float, float]] = []

    def add(self, at: float, used: float) -> tuple[float, float] | None:
        """Take a sample, or a bucket of the next finer scale. Returns the bucket that it completes."""
        self._open.append((used, at))
        if len(self._open) < self._parts:
            return None
        used, at = min(self._open)
        self._open.clear()
        self.times.append(at)
        self.lows.append(used)
        return at, used

    def state(self, last_at: float) -> dict[str, Any]:
        return {
            "ages": leak_state.ages_of((*self.times, *(at for _, at in self._open)), last_at),
            "lows": leak_state.sizes(self.lows),
            "open": leak_state.sizes(used for used, _ in self._open),
        }

    def load(self, state: Any, last_at: float) -> None:
        self.lows.extend(leak_state.numbers(state["lows"], KEPT))
        pending = leak_state.numbers(state["open"], self._parts - 1)
        closed = min(len(self.lows), WINDOW)
        times = leak_state.times(state["ages"], closed + len(pending), last_at)
        self.times.extend(times[:closed])
        self._open = list(zip(pending, times[closed:], strict=True))

    def shift(self, by: float) -> None:
        self.lows = deque((max(0.0, low + by) for low in self.lows), KEPT)
        self._open = [(max(0.0, used + by), at) for used, at in self._open]

    def slope(self) -> float:
        return sen_slope(self.times, list(self.lows)[-WINDOW:])
