"""What a model gave: the range of its values, and how they differ from another's. It runs in a worker."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latmond.canaries.checks import TOLERANCE, count_masked

_ARRAY_LIMIT, _DEPTH_LIMIT = 10_000, 4
_VALUE_LIMIT = 2**24
"""Of a larger array, this many evenly spaced values are compared."""
_MASKS_BELOW = -1e4
"""Models also mask with a large negative number, which says nothing about the size of the other values."""

Array = NDArray[Any]


def _holds_numbers(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and value):
        return False
    return all(isinstance(each, int | float | np.number) for each in value) or all(map(_holds_numbers, value))


def _parts(value: Any, depth: int = 0) -> Iterator[Array | bytes]:
    """The numbers and texts in it, in an order that does not depend on how a map or a set was filled."""
    if is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in fields(value)}
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    with suppress(ValueError, RecursionError):  # Its rows differ in length, or it holds itself.
        value = np.array(value) if _holds_numbers(value) else value
    if isinstance(value, list | tuple):
        for each in value if depth < _DEPTH_LIMIT else ():
            yield from _parts(each, depth + 1)
    elif isinstance(value, str | bytes):
        yield value.encode(errors="backslashreplace") if isinstance(value, str) else value
    else:
        with suppress(TypeError, ValueError, RuntimeError):  # Such as a tensor that numpy cannot reach.
            if (array := np.asarray(value)).dtype.kind in "biuf" and array.size:
                yield array
            elif array.dtype.kind in "US":
                yield from _parts(array.tolist(), depth)


def _all_parts(outputs: Sequence[Any]) -> list[Array | bytes]:
    return list(islice((part for output in outputs for part in _parts(output)), _ARRAY_LIMIT))


def output_range(outputs: Sequence[Any]) -> dict[str, Any] | None:
    """The range is that of the finite values."""
    arrays = [part for part in _all_parts(outputs) if not isinstance(part, bytes)]
    values, good, ends = 0, 0, list[float]()
    for array in arrays:
        finite = array[np.isfinite(array)]
        values, good = values + array.size, good + finite.size
        ends += [float(finite.min()), float(finite.max())] if finite.size else []
    if not values:
        return None
    low, high = min(ends, default=None), max(ends, default=None)
    found = {"values": values, "non_finite": values - good, "min": low, "max": high}
    return found | {"masked": masked} if (masked := count_masked(arrays)) else found


def save_outputs(outputs: Sequence[Any], path: str) -> None:
    """An array goes straight to the file, since a copy would count in the model's peak memory."""
    keys = sorted(repr(key) for output in outputs if isinstance(output, Mapping) for key in output)
    Path(f"{path}.keys").write_text(" ".join(keys), errors="backslashreplace")
    with open(path, "wb") as file:
        for part in _all_parts(outputs):
            array = np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part
            step = -(-array.size // _VALUE_LIMIT)
            np.save(file, array.flat[::step] if step > 1 else array)


def _read(path: str) -> list[Array]:
    arrays = []
    with open(path, "rb") as file:
        while file.tell() < os.path.getsize(path):
            arrays.append(np.load(file).ravel())
    return arrays


def _count_different(first: Array, other: Array) -> int:
    """Whole numbers and text must be equal. Others may differ by rounding, as between precisions."""
    if "f" not in (first.dtype.kind, other.dtype.kind):
        return int(np.count_nonzero(first != other))
    first, other = first.astype(np.float64), other.astype(np.float64)
    largest = np.abs(first[np.isfinite(first) & (first > _MASKS_BELOW)]).max(initial=0)
    close = np.isclose(other, first, TOLERANCE, TOLERANCE * largest + 1e-12, equal_nan=True)
    return int(np.count_nonzero(~close))


def _difference(first: list[Array], other: list[Array]) -> str | None:
    sizes = [[array.size for array in side] for side in (first, other)]
    if (total := sum(sizes[0])) != sum(sizes[1]):
        return f"it gives {sum(sizes[1]):,} values in place of {total:,}"
    if sizes[0] != sizes[1]:  # One may give a list of rows, and the other a matrix.
        first, other = [np.concatenate(first)], [np.concatenate(other)]
    count = sum(map(_count_different, first, other))
    return f"{count:,} of {total:,} values differ" if count else None


def handle(request: dict[str, Any]) -> dict[str, Any]:
    """Tells how `other` differs from `first`. Each is the files of one target's outputs, from two workers."""
    (first, first_again), (other, other_again) = (map(_read, request[key]) for key in ("first", "other"))
    # Two that draw random numbers differ from each other as they do from themselves, which shows nothing.
    if _difference(first, first_again) and _difference(other, other_again):
        return {"difference": None}
    keys = {Path(f"{request[side][0]}.keys").read_bytes() for side in ("first", "other")}
    other_keys = "its keys differ" if all(keys) and len(keys) > 1 else None
    return {"difference": _difference(first, other) or other_keys}
