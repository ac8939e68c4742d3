"""Time spent throttled, from firmware counters or from flags."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


def _counted_seconds(before: int, after: int, elapsed: float) -> float:
    """From a 32-bit count of milliseconds. A fall that no wrap can explain is a restart of the firmware."""
    seconds = (after - before) % 2**32 / 1000
    return 0 if after < before and seconds > 2 * elapsed else min(seconds, elapsed)


class ThrottledTime(Generic[K]):
    """Adds up what the counters gained, and the sample intervals at whose end a flag was set."""

    def __init__(self) -> None:
        self._then = 0.0
        self._last: Mapping[K, int] = {}
        self._seconds: dict[K, float] = {}

    def update(self, now: float, ticks: Mapping[K, int], engaged: Mapping[K, bool]) -> dict[K, float]:
        """The totals of the limits given. An interval counts only if the limit was read at both ends."""
        current, elapsed = {**ticks, **engaged}, now - self._then
        for limit, value in current.items():
            self._seconds.setdefault(limit, 0.0)
            if limit in self._last and limit in ticks:
                self._seconds[limit] += _counted_seconds(self._last[limit], value, elapsed)
            elif limit in self._last and value:
                self._seconds[limit] += elapsed
        self._then, self._last = now, current
        return {limit: self._seconds[limit] for limit in current}
