"""Checks a model's outputs, because a fast but wrong answer must count as a failure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latmond.model.probes import CanaryError, Reason

TOLERANCE = 0.01
"""A share of the largest expected value. It allows a GPU's rounding, but not a skipped block of weights."""
HALF_PRECISION_TOLERANCE = 0.05
"""For the built-in float16 models. Sums in float16 cost them up to 2.8%, and a lost block 16% or more."""


def count_masked(outputs: Sequence[NDArray[Any]]) -> int:
    """Minus infinity is how a model masks a logit. With no finite value beside it, it is an overflow."""
    masked = sum(int(np.count_nonzero(np.isneginf(output))) for output in outputs)
    return masked if masked and any(np.isfinite(output).any() for output in outputs) else 0


def check_finite(output: NDArray[Any], *, masks: bool = False) -> None:
    good = np.isfinite(output) | np.isneginf(output) if masks else np.isfinite(output)
    if bad := output.size - np.count_nonzero(good):
        raise CanaryError(Reason.NON_FINITE, f"{bad} of {output.size} output values are NaN or infinite")


def check_close(output: NDArray[Any], expected: NDArray[Any], tolerance: float = TOLERANCE) -> None:
    if output.shape != expected.shape:
        raise CanaryError(Reason.WRONG_OUTPUT, f"the output has shape {output.shape}, not {expected.shape}")
    if (masked := np.isneginf(expected)).any():
        if (np.isneginf(output) != masked).any():
            raise CanaryError(Reason.WRONG_OUTPUT, "the output masks other values than its reference does")
        output, expected = output[~masked], expected[~masked]
    error = np.abs(output.astype(np.float64) - expected).max(initial=0)
    if error > tolerance * np.abs(expected).max(initial=0):
        raise CanaryError(Reason.WRONG_OUTPUT, f"the output is up to {error:.3g} away from its reference")


def _is_empty(output: object) -> bool:
    """An output is a tensor, a sequence, a map, or None for an optional one that was left out."""
    if isinstance(output, np.ndarray):
        return not output.size
    if isinstance(output, list):
        return all(map(_is_empty, output))
    return output is None or output == {}


class Repeatable:
    """The reference for a model whose right answer is unknown: it must keep giving its first one."""

    def __init__(self, *, compare: bool) -> None:
        self._compare = compare
        self._first: list[NDArray[Any]] | None = None

    def check(self, outputs: Sequence[object]) -> None:
        if all(map(_is_empty, outputs)):
            raise CanaryError(Reason.BAD_MODEL, "all of its outputs are empty, so there is nothing to check")
        numeric = [each for each in outputs if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"]
        masks = count_masked(numeric) > 0
        for output in numeric:
            check_finite(output, masks=masks)
        if self._compare:
            self._first = self._first or [output.astype(np.float64) for output in numeric]
            for output, expected in zip(numeric, self._first, strict=True):
                check_close(output, expected)
