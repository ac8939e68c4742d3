"""Reads the trace that ONNX Runtime writes: each node's time, and the work of its matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from latmond.core.text import clean, describe

_NODE_LIMIT = 20_000
_SUFFIX = "_kernel_time"

Event = dict[str, Any]


def _amount(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 <= value < 2**63:
        raise ValueError(f"expected a time or a size, found {clean(repr(value))}")
    return value


def _shapes(node: Event, side: str) -> list[list[int]]:
    return [[*map(_amount, shape)] for each in node.get(f"{side}_type_shape", ()) for shape in each.values()]


def _flops(node: Event) -> int:
    """0 for an operator whose work its shapes do not tell."""
    inputs, outputs = _shapes(node, "input"), _shapes(node, "output")
    if len(inputs) < 2 or not outputs or not outputs[0]:
        return 0
    if "MatMul" in node["op_name"] or "Gemm" in node["op_name"]:
        return int(2 * math.prod(inputs[0]) * outputs[0][-1])
    if node["op_name"] in ("Conv", "FusedConv"):
        return int(2 * math.prod(outputs[0]) * math.prod(inputs[1][1:]))
    return 0


def _work(nodes: Sequence[Event]) -> dict[str, int]:
    """Only where the operators that can be counted take most of the time."""
    counted = [node for node in nodes if _flops(node["args"])]
    if 2 * sum(node["dur"] for node in counted) <= sum(node["dur"] for node in nodes):
        return {}
    sizes = ("activation_size", "parameter_size", "output_size")
    return {
        "flops": _amount(sum(_flops(node["args"]) for node in counted)),
        "bytes_moved": sum(_amount(int(node["args"].get(key, 0))) for node in counted for key in sizes),
    }


def _fastest_run(events: Sequence[Event]) -> dict[str, Any]:
    runs = [event for event in events if event["name"] == "model_run"][1:]
    if not runs:  # It stops recording at a million events.
        return {}
    run = min(runs, key=lambda event: _amount(event["dur"]))
    every = [event for event in events if event["name"].endswith(_SUFFIX)]
    # Each node's best time, or whichever was running when the scheduler stepped in would look costly.
    best = {node["name"]: node["dur"] for node in sorted(every, key=lambda node: -_amount(node["dur"]))}
    nodes = [
        node | {"dur": best[node["name"]]} for node in every if 0 <= node["ts"] - run["ts"] <= run["dur"]
    ]
    rows = [
        (
            clean(node["name"].removesuffix(_SUFFIX)),
            clean(node["args"]["op_name"]),
            (node["ts"] - run["ts"]) / 1e6,
            node["dur"] / 1e6,
        )
        for node in nodes[:_NODE_LIMIT]
    ]
    return {"nodes": rows, **_work(nodes)}


def read_trace(events: Sequence[Event]) -> dict[str, Any]:
    """Of the fastest run after the first. `nodes` has each one's name, operator, start and seconds."""
    try:
        return _fastest_run(events)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        why = f"it lacks {describe(error)}" if isinstance(error, KeyError) else describe(error)
        raise ValueError(f"cannot read ONNX Runtime's trace: {why}") from error
