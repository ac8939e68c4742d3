"""When to try again after a failure."""

import math


class Backoff:
    """Doubles the wait with each failure, and starts again after `forget_after` seconds without one."""

    def __init__(self, first: float = 1.0, limit: float = 300.0, forget_after: float = 60.0) -> None:
        self._first, self._limit, self._forget_after = first, limit, forget_after
        self._wait = 0.0
        self._until = -math.inf

    def ready(self, now: float) -> bool:
        return now >= self._until

    def failed(self, now: float) -> None:
        self._wait = min(self._limit, 2 * self._wait or self._first)
        self._until = now + self._wait

    def succeeded(self, now: float) -> None:
        # One success is not enough: a child that dies on its second request would be restarted in a loop.
        if now - self._until >= self._forget_after:
            self._wait = 0.0
