"""A model's inputs and outputs, as a probe reports them."""

from collections.abc import Sequence
from typing import Any

from latmond.canaries.models.inputs import Tensor
from latmond.core.text import clean

TENSOR_LIMIT = 64
RANK_LIMIT = 16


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
