"""Writes a built-in model as ONNX, with its weights streamed to a file beside it.

The few protobuf messages are encoded here. The `onnx` package would take the worker past its memory limit,
and need not be present in another Python's environment. Field numbers are those of onnx.proto.
"""

import fcntl
import os
from pathlib import Path

from latmond.canaries.models.feed_forward import Array, FeedForward, Shape

_IR_VERSION, _OPSET = 8, 17
_FLOAT, _EXTERNAL = 1, 1

Field = tuple[int, int | str | bytes]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields: Field) -> bytes:
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _node(operator: str, inputs: list[str], output: str) -> Field:
    return 1, _message(*((1, name) for name in inputs), (2, output), (3, output), (4, operator))


def _value_info(name: str, shape: Shape) -> bytes:
    dimensions = _message(*((1, _message((1, size))) for size in (shape.tokens, shape.width)))
    return _message((1, name), (2, _message((1, _message((1, _FLOAT), (2, dimensions))))))


def _graph(shape: Shape, weights: list[Field], blocks: list[tuple[str, str]]) -> bytes:
    nodes, total = [], ""
    for up, down in blocks:
        nodes += [
            _node("MatMul", ["x", up], f"{up}_product"),
            _node("Relu", [f"{up}_product"], f"{up}_hidden"),
            _node("MatMul", [f"{up}_hidden", down], part := f"{down}_product"),
        ]
        if total:
            nodes.append(_node("Add", [total, part], part := f"{down}_sum"))
        total = part
    return _message(
        *nodes, (2, "latmond"), *weights, (11, _value_info("x", shape)), (12, _value_info(total, shape))
    )


def write_model(path: Path, shape: Shape) -> FeedForward[str]:
    """The model's one input is `x`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # `doctor` may run beside the daemon.
        return _write(path, shape)


def _write(path: Path, shape: Shape) -> FeedForward[str]:
    """Each file is replaced in one step, since another process may have it mapped."""
    data, draft = path.with_suffix(".data"), path.with_suffix(".draft")
    weights: list[Field] = []
    with draft.open("wb") as file:

        def place(matrix: Array) -> str:
            name = f"w{len(weights)}"
            where = {"location": data.name, "offset": str(file.tell()), "length": str(matrix.nbytes)}
            file.write(matrix.T.copy().data)
            external = ((13, _message((1, key), (2, value))) for key, value in where.items())
            dimensions = ((1, size) for size in matrix.T.shape)
            weights.append((5, _message(*dimensions, (2, _FLOAT), (8, name), *external, (14, _EXTERNAL))))
            return name

        net = FeedForward(shape, place)
    os.replace(draft, data)
    graph = _graph(shape, weights[: 2 * shape.blocks], net.blocks)
    draft.write_bytes(_message((1, _IR_VERSION), (2, "latmond"), (7, graph), (8, _message((2, _OPSET)))))
    os.replace(draft, path)
    return net
