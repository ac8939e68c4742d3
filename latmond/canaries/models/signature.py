"""A model's inputs and outputs, and which of their axes `--batch` and `--size` set."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from latmond.core.text import clean
from latmond.model.probes import CanaryError, Reason

TENSOR_LIMIT = 64
RANK_LIMIT = 16
BATCH, SIZE = "--batch", "--size"


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: Sequence[int | str | None]
    """A dynamic axis has a name, or None."""


def dynamic_axes(tensor: Tensor) -> dict[int, str]:
    """The name of each by its index. One without a name is called `input:index`."""
    return {
        index: size if isinstance(size, str) and size else f"{tensor.name}:{index}"
        for index, size in enumerate(tensor.shape)
        if not isinstance(size, int) or size < 0
    }


def _axis(size: int | str | None) -> int | str | None:
    if isinstance(size, str):
        return clean(size) or None
    return size if size is not None and size >= 0 else None


def _row(tensor: Tensor) -> dict[str, Any]:
    shape = [_axis(size) for size in tensor.shape[:RANK_LIMIT]]
    return {"name": clean(tensor.name), "dtype": clean(tensor.dtype), "shape": shape}


def report(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[str, list[dict[str, Any]]]:
    """Cleaned and bounded, since it comes from the owner's file and goes out with every probe."""
    return {
        side: [_row(tensor) for tensor in tensors[:TENSOR_LIMIT]]
        for side, tensors in (("inputs", inputs), ("outputs", outputs))
    }


def named_axes(inputs: Iterable[Tensor], axes: Mapping[str, int]) -> dict[str, int]:
    """BATCH becomes each dynamic axis that comes first in an input, and SIZE each other one."""
    meanings: dict[str, str] = {}
    for tensor in inputs:
        for at, axis in dynamic_axes(tensor).items():
            if meanings.get(axis) != BATCH:
                meanings[axis] = SIZE if at else BATCH
    for flag in (BATCH, SIZE):
        if flag in axes and flag not in meanings.values():
            has = ", ".join(meanings) or "none"
            raise CanaryError(Reason.BAD_MODEL, f"the model has no dynamic axis for {flag}; it has {has}")
    swept = {axis: axes[flag] for axis, flag in meanings.items() if flag in axes}
    return swept | {axis: size for axis, size in axes.items() if axis not in (BATCH, SIZE)}
