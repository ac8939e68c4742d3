"""Seeded inputs for the owner's own model, made from its signature."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latmond.canaries.models.signature import Tensor, dynamic_axes
from latmond.core.units import GIB, format_size
from latmond.model.probes import CanaryError, Reason

SIZE_LIMIT = GIB


def make_inputs(signature: Sequence[Tensor], axes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """A dynamic axis is 1 unless `axes` says otherwise. One without a name is called `input:index`."""
    dynamic = dict.fromkeys(name for tensor in signature for name in dynamic_axes(tensor).values())
    if unknown := [name for name in axes if name not in dynamic]:
        has = ", ".join(dynamic) or "none"
        raise CanaryError(Reason.BAD_MODEL, f"the model has no dynamic axis {unknown[0]}; it has {has}")
    rng, inputs, total = np.random.default_rng(0), {}, 0
    for tensor in signature:
        names, dtype = dynamic_axes(tensor), np.dtype(tensor.dtype)
        shape = [
            axes.get(names[at], 1) if at in names else int(size or 0) for at, size in enumerate(tensor.shape)
        ]
        if (total := total + math.prod(shape) * dtype.itemsize) > SIZE_LIMIT:
            raise CanaryError(Reason.BAD_MODEL, f"its inputs would take over {format_size(SIZE_LIMIT)}")
        # Ones are valid as token ids, masks, segments and lengths alike.
        values = rng.random(shape, np.float32) if dtype.kind == "f" else np.ones(shape, np.uint8)
        inputs[tensor.name] = values.astype(dtype)
    return inputs
