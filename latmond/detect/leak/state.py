"""The parts of a leak detector's stored state. Each reader raises ValueError on what it cannot use."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

LARGEST = 1e30  # keeps every sum and slope finite


def numbers(stored: Any, most: int, low: float = 0.0) -> list[float]:
    if not isinstance(stored, list) or len(stored) > most:
        raise ValueError(f"expected a list of at most {most} numbers")
    if not all(type(each) in (int, float) and low <= each <= LARGEST for each in stored):
        raise ValueError(f"expected numbers from {low:g} to {LARGEST:g}")
    return [float(each) for each in stored]


def count(stored: Any) -> int:
    if type(stored) is not int or not 0 <= stored <= LARGEST:
        raise ValueError(f"expected a count of at most {LARGEST:g}")
    return stored


def sizes(values: Iterable[float]) -> list[float]:
    """Whole numbers are stored without a fraction, which is shorter."""
    return [int(each) if each % 1 == 0 else each for each in values]


def ages_of(times: Iterable[float], last_at: float) -> list[float]:
    """In whole milliseconds where that keeps them apart. Further digits would be most of what is stored."""
    exact = [last_at - at for at in times]
    short = [round(age, 3) for age in exact]
    return short if len(set(short)) == len(short) else exact


def times(ages: Any, length: int, last_at: float) -> list[float]:
    """From the seconds before the last sample, oldest first."""
    found = [last_at - age for age in numbers(ages, length)]
    if len(found) != length or not all(a < b for a, b in pairwise(found)):
        raise ValueError(f"expected {length} times in order")
    return found
