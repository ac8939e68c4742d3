"""From raw values, some of them unknown, to readings and rates."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from latmond.model.readings import Quantity, Reading

K = TypeVar("K", bound=Hashable)


def known(values: Mapping[Quantity, float | None], *labels: str) -> tuple[Reading, ...]:
    """A reading for each value that is not None."""
    return tuple(Reading(quantity, value, labels) for quantity, value in values.items() if value is not None)


def total(values: Iterable[float | None]) -> float | None:
    """The sum of those that are known, or None if none is."""
    present = [value for value in values if value is not None]
    return sum(present) if present else None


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
