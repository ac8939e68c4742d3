"""Where Core ML plans to run a model. Asking for the Neural Engine only allows it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from latmond.model.devices import CPU, FIRST_GPU, FIRST_NPU

_DEVICES = {
    "MLCPUComputeDevice": CPU,
    "MLGPUComputeDevice": FIRST_GPU,
    "MLNeuralEngineComputeDevice": FIRST_NPU,
}
"""A tie goes to the earliest, so that a model is not said to be on an accelerator without evidence."""


class Placement(NamedTuple):
    device: str
    operations: dict[str, int]


_Step = tuple[Any, Any]
"""An operation's use of devices, and its cost. Either may be None."""


def _in_block(plan: Any, block: Any) -> Iterator[_Step]:
    for operation in block.operations:
        yield (
            plan.get_compute_device_usage_for_mlprogram_operation(operation),
            plan.get_estimated_cost_for_mlprogram_operation(operation),
        )
        for inner in operation.blocks:
            yield from _in_block(plan, inner)


def _in_model(plan: Any, structure: Any, function: str) -> Iterator[_Step]:
    if structure.program:
        yield from _in_block(plan, structure.program.functions[function].block)
    elif structure.neuralnetwork:
        for layer in structure.neuralnetwork.layers:
            yield plan.get_compute_device_usage_for_neuralnetwork_layer(layer), None
    elif structure.pipeline:
        for _, part in structure.pipeline.sub_models:
            yield from _in_model(plan, part, "main")


def placement(plan: Any, function: str) -> Placement:
    """The device with most of the estimated cost, or else with most of the operations."""
    counts, weights = Counter[str](), defaultdict[str, float](float)
    for usage, cost in _in_model(plan, plan.model_structure, function):
        if usage is None:  # A constant runs nowhere.
            continue
        if not (device := _DEVICES.get(kind := type(usage.preferred_compute_device).__name__)):
            raise ValueError(f"it names an unknown device, {kind}")
        counts[device] += 1
        if cost is not None and cost.weight > 0:
            weights[device] += cost.weight
    if not counts:
        raise ValueError("it places no operation")
    shares = weights or counts
    return Placement(
        max(_DEVICES.values(), key=lambda device: shares.get(device, 0)),
        {device: counts[device] for device in _DEVICES.values()},
    )
