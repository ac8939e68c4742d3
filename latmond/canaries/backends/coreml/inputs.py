"""Inputs for the owner's Core ML model, in the types that `predict` takes as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from latmond.canaries.backends.coreml.signature import Feature
from latmond.canaries.models.inputs import make_inputs
from latmond.model.probes import CanaryError, Reason

# `predict` would put a float32 copy in the place of a float16 array.
_FED_AS = {
    "float16": "float32",
    "float32": "float32",
    "float64": "float64",
    "int32": "int32",
    "int8": "int32",
}


def inputs_for(features: Sequence[Feature], axes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """A flexible axis has the model's default size unless `axes` says otherwise: 1 may not be allowed."""
    tensors, sizes = [], dict[str, int]()
    for tensor, usual, optional in features:
        if tensor.dtype in _FED_AS and tensor.shape:
            tensors.append(tensor._replace(dtype=_FED_AS[tensor.dtype]))
            sizes |= {
                f"{tensor.name}:{at}": size
                for at, (size, declared) in enumerate(zip(usual, tensor.shape, strict=False))
                if declared is None
            }
        elif not optional:
            raise CanaryError(
                Reason.BAD_MODEL,
                f"its input {tensor.name} is of type {tensor.dtype}, and only multi-arrays with a shape can "
                "be made; convert the model with TensorType inputs",
            )
    return make_inputs(tensors, {**sizes, **axes})
