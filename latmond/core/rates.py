"""From counters to rates."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


def rate(before: float | None, after: float | None, elapsed: float) -> float | None:
    """A counter's growth for each unit elapsed. None if it is new, went backwards, or nothing elapsed."""
    if before is None or after is None or after < before or elapsed <= 0:
        return None
    return (after - before) / elapsed


class Rates(Generic[K]):
    """The rates of a changing set of counters."""

    def __init__(self) -> None:
        self._then = 0.0
        self._counters: Mapping[K, float] = {}

    def update(self, now: float, counters: Mapping[K, float]) -> dict[K, float]:
        """The rate of each counter that has one. Counters that are left out are forgotten."""
        before, elapsed = self._counters, now - self._then
        self._counters, self._then = counters, now
        rates = {key: rate(before.get(key), value, elapsed) for key, value in counters.items()}
        return {key: value for key, value in rates.items() if value is not None}
