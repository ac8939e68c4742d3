"""Follows how far the caches of one process have filled, from where its memory settled after loading."""

from collections import deque

from latmond.model.memory import Cache
from latmond.model.records import CacheRecord

_SETTLE_SAMPLES = 6
_SETTLED_RISE = 0.05
_OVERHEAD = 1.25
"""An allocator holds more than the cache counts."""
_STEPS = 64


class CacheTracker:
    def __init__(self, stored: CacheRecord) -> None:
        self._settled, self._from_start = stored.settled_bytes, stored.from_start
        self._steps = deque(stored.steps, maxlen=2 * _STEPS)
        self._sizes: deque[float] = deque(maxlen=_SETTLE_SAMPLES + 1)
        self._stepped_to: float | None = None

    def record(self) -> CacheRecord:
        return CacheRecord(self._from_start, self._settled, tuple(self._steps))

    def observe(self, now: float, used: float, bound: float, room: float | None) -> Cache | None:
        """None once the growth is past the bound."""
        self._sizes.append(used)
        rise = used - self._sizes[0]
        if rise > _OVERHEAD * bound:  # No cache does that, so it loads again.
            self._settled = None
        elif self._settled is None and len(self._sizes) > _SETTLE_SAMPLES and rise <= _SETTLED_RISE * used:
            self._settled = used
        filled = max(0, rise if self._settled is None else used - self._settled)
        if filled > _OVERHEAD * bound:
            return None
        if self._stepped_to is None or used < self._stepped_to:
            self._stepped_to = used
        elif used - self._stepped_to > bound / _STEPS:
            self._steps.append((now, used - self._stepped_to))
            self._stepped_to = used
        steps = tuple((now - at, size) for at, size in self._steps)
        return Cache(bound, filled, self._fits(used, filled, bound, room), room, steps)

    def _fits(self, used: float, filled: float, bound: float, room: float | None) -> bool | None:
        if room is None:
            return None
        if bound - filled <= room:
            return True
        # Of a process that was first seen at work, any part may be cache already.
        known = self._from_start and self._settled is not None
        return False if known or bound - used > room else None
