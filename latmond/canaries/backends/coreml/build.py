"""Writes a built-in model as a Core ML package, in the form that the Neural Engine takes best.

That is half precision, fixed shapes, 1x1 convolutions, and tokens along the last of four axes.
"""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from latmond.canaries.models.feed_forward import FeedForward, Shape
from latmond.children.supervisor import Child, ChildError
from latmond.model.probes import CanaryError, Reason

_SECONDS = 3600
"""This is never reached: the worker's own deadline is shorter, and the builder ends with the worker."""


def layout(shape: Shape) -> tuple[int, ...]:
    """Of the input `x` and the output `y`."""
    return 1, shape.width, 1, shape.tokens


def write_package(path: Path, shape: Shape) -> None:
    import coremltools as ct
    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.mil import types

    net = FeedForward(shape, lambda matrix: matrix.astype(np.float16)[:, :, None, None])

    def main(x: Any) -> Any:
        total = None
        for up, down in net.blocks:
            part = Builder.conv(x=Builder.relu(x=Builder.conv(x=x, weight=up)), weight=down)
            total = part if total is None else Builder.add(x=total, y=part)
        assert total is not None
        total.set_name("y")
        return total

    target = ct.target.macOS13  # The first with half-precision inputs.
    program = Builder.program([Builder.TensorSpec(layout(shape), types.fp16)], opset_version=target)(main)
    ct.convert(
        program,
        convert_to="mlprogram",
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT16,
        skip_model_load=True,
    ).save(str(path))


def handle(request: dict[str, Any]) -> dict[str, Any]:
    write_package(Path(request["path"]), Shape(**request["shape"]))
    return {}


def build_in_child(path: Path, shape: Shape) -> None:
    """In a process of its own, since the converter's copies of the weights would stay with the worker."""

    async def build() -> None:
        # The converter's temporary files go where the caller clears up, even after a kill.
        child = Child(__name__, env={"TMPDIR": str(path.parent)})
        try:
            await child.call({"path": str(path), "shape": asdict(shape)}, _SECONDS)
        finally:
            await child.stop()

    try:
        asyncio.run(build())
    except ChildError as error:
        raise CanaryError(Reason.ERROR, f"cannot build the Core ML model: {error}") from error
