"""Any built-in model at the batch and size that a canary asks for, as numpy and MLX run it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latmond.canaries.checks import check_close, check_finite
from latmond.canaries.models import steps
from latmond.canaries.models.feed_forward import Array, FeedForward, forward, shape_of, uniform
from latmond.canaries.models.layouts import LAYOUTS, Layout
from latmond.canaries.models.signature import Tensor, report
from latmond.core.text import clean
from latmond.core.units import MIB, format_size
from latmond.model.probes import ARCHITECTURES, BUILT_IN_MODELS, Canary, CanaryError, Reason

DEFAULT_SIZE = 1024
MEMORY_LIMIT = 4096 * MIB
AXIS_LIMIT = 2**24
_COPIES = 4  # of the state and activations: the old, the new, and temporaries

Place = Callable[[Array], Any]
_bad = partial(CanaryError, Reason.BAD_MODEL)


@dataclass(frozen=True)
class Net:
    """`step(*arguments)` is one run. It changes no argument, so every run does the same work."""

    step: Callable[..., Sequence[Any]]
    arguments: tuple[Any, ...]
    check: Callable[[Sequence[NDArray[Any]]], None]
    flops: int
    bytes_moved: int
    signature: Mapping[str, Sequence[Mapping[str, Any]]]


def build(canary: Canary, xp: Any, place: Place) -> Net:
    """For the array module `xp`, whose own arrays `place` makes."""
    if canary.model not in (known := (*BUILT_IN_MODELS, *ARCHITECTURES)):
        raise _bad(f"{canary.backend} runs only {', '.join(known)}; not '{clean(canary.model)}'")
    for name, value in canary.axes.items():
        if name not in ("batch", "size"):
            raise _bad(f"{canary.model} has the axes batch and size, and no '{clean(name)}'")
        if type(value) is not int or not 1 <= value <= AXIS_LIMIT:
            raise _bad(f"{name} must be a whole number from 1 to {AXIS_LIMIT:,}, not {clean(repr(value))}")
    return (_architecture if canary.model in ARCHITECTURES else _feed_forward)(canary, xp, place)


def _check_fit(model: str, batch: int, size: int, values: int) -> None:
    limit = min(MEMORY_LIMIT, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)
    if 4 * values > limit:
        raise _bad(
            f"{model} at size {size} and batch {batch} needs about {format_size(4 * values)}, "
            f"and a built-in model may take {format_size(limit)}"
        )


def _tensors(shapes: Mapping[str, Sequence[int]]) -> list[Tensor]:
    return [Tensor(name, "float32", shape) for name, shape in shapes.items()]


def _feed_forward(canary: Canary, xp: Any, place: Place) -> Net:
    shape, signature = shape_of(canary.model, canary.device), {}
    if canary.axes:  # The daemon's canaries have none, and their baselines are keyed by an empty signature.
        batch, size = canary.axes.get("batch", 1), canary.axes.get("size", shape.width)
        blocks = gcd(shape.blocks, 4 * size)
        shape = replace(shape, tokens=batch * shape.tokens, width=size, hidden=4 * size, blocks=blocks)
        activations = shape.tokens * (_COPIES * shape.hidden + 2 * blocks * size)
        _check_fit(canary.model, batch, size, 2 * size * shape.hidden + activations)
        rows = shape.tokens, size
        signature = report(_tensors({"x": rows}), _tensors({"y": rows}))
    net = FeedForward(shape, place)
    return Net(
        step=lambda x, blocks: (forward(xp, x, blocks),),
        arguments=(net.x, net.blocks),
        check=lambda outputs: net.check(outputs[0]),
        flops=shape.flops,
        bytes_moved=shape.bytes_moved,
        signature=signature,
    )


def make_weights(layout: Layout, rng: np.random.Generator) -> dict[str, Array]:
    """Seeded, and in the ranges that keep the state from growing."""
    weights: dict[str, Any] = {}
    for name, shape in layout.weights.items():
        if name.startswith("to_"):
            weights[name] = uniform(rng, shape[0], shape[1], 1 / shape[0])
        else:
            ranges = {"decay": (-2, -0.1), "dt_bias": (-4, -1), "dt": (0.001, 0.1), "mix": (0, 1)}
            weights[name] = rng.uniform(*ranges.get("mix" if "mix_" in name else name, (-1, 1)), shape)
    if "dt" in weights:  # S4D-Lin's poles, made discrete by a zero-order hold.
        poles = -0.5 + 1j * np.pi * np.arange(layout.weights["a_re"][-1])
        a = np.exp(weights["dt"] * poles)
        b = (a - 1) / poles
        weights |= {"a_re": a.real, "a_im": a.imag, "b_re": b.real, "b_im": b.imag}
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}


class _Exact:
    """A matrix whose products add in float64, without BLAS and without a float64 copy."""

    __array_ufunc__ = None

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix

    def __rmatmul__(self, x: NDArray[Any]) -> Any:
        return np.einsum("bi,io->bo", x, self._matrix, dtype=np.float64)


def _architecture(canary: Canary, xp: Any, place: Place) -> Net:
    batch, size = canary.axes.get("batch", 1), canary.axes.get("size", DEFAULT_SIZE)
    layout, step = LAYOUTS[canary.model](size), getattr(steps, canary.model)
    working = _COPIES * batch * (layout.state_values + 8 * size)
    _check_fit(canary.model, batch, size, layout.weight_values + working)
    rng = np.random.default_rng(0)
    weights = make_weights(layout, rng)
    shapes = {name: (batch, *shape) for name, shape in {"x": (size,), **layout.state}.items()}
    inputs = [rng.random(shape, dtype=np.float32) for shape in shapes.values()]
    rows = sorted({0, batch - 1})
    exact = {name: _Exact(array) if name.startswith("to_") else array for name, array in weights.items()}
    expected = step(np, exact, *(array[rows].astype(np.float64) for array in inputs))
    del exact  # So that each weight is freed as soon as the runtime has its own copy.

    def check(outputs: Sequence[NDArray[Any]]) -> None:
        for output, reference in zip(outputs, expected, strict=True):
            check_finite(output)
            check_close(output[rows], reference)

    names = ("y", *(f"next_{name}" for name in layout.state))
    results = {name: (batch, *array.shape[1:]) for name, array in zip(names, expected, strict=True)}
    return Net(
        step=partial(step, xp),
        arguments=({name: place(weights.pop(name)) for name in layout.weights}, *map(place, inputs)),
        check=check,
        flops=batch * layout.flops,
        bytes_moved=4 * (layout.weight_values + 2 * batch * (size + layout.state_values)),
        signature=report(_tensors(shapes), _tensors(results)),
    )
