"""Whether the targets of a comparison give the same outputs. A faster way to another answer is no win."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from latmond.children.supervisor import Child, ChildError
from latmond.core.errors import InputError

_TIMEOUT_SECONDS = 120
_RANGE_TOLERANCE = 0.5
"""Of the largest value. It is wide because one run cannot show how much its outputs vary by chance."""


@dataclass
class Outputs:
    """Those of the owner's own model or function. A built-in model is checked against its reference."""

    files: list[Path] = field(default_factory=list)
    """The first run's values, from two workers. A saved profile has none."""
    values: int | None = None
    low: float | None = None
    high: float | None = None


def _by_range(first: Outputs, other: Outputs) -> str | None:
    if first.values and other.values and first.values != other.values:
        return f"it gives {other.values:,} values in place of {first.values:,}"
    if first.low is None or first.high is None or other.low is None or other.high is None:
        return None
    largest = max(map(abs, (first.low, first.high, other.low, other.high)))
    if max(abs(first.low - other.low), abs(first.high - other.high)) <= _RANGE_TOLERANCE * largest:
        return None
    return f"its values run from {other.low:.3g} to {other.high:.3g}, not {first.low:.3g} to {first.high:.3g}"


async def differences(first: Outputs, others: Sequence[Outputs]) -> list[str | None]:
    """How each of the others differs from the first, in words, or None where it does not."""
    child, found = Child("latmond.canaries.outputs"), []
    try:
        for other in others:
            if first.files and other.files:
                request = {"first": [*map(str, first.files)], "other": [*map(str, other.files)]}
                found.append((await child.call(request, _TIMEOUT_SECONDS))["difference"])
            else:
                found.append(_by_range(first, other))
    except ChildError as error:
        raise InputError(f"cannot compare the targets' outputs: {error}") from error
    finally:
        await child.stop()
    return found
