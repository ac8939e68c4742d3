"""A synthetic `libcoremlpython`, the Mac-only library under coremltools. All the Python above it is real.

"Compiling" copies the package, and "predicting" evaluates its saved operations and weights with numpy.
"""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from coremltools.libmilstoragepython import _BlobStorageReader
from coremltools.models import compute_device, compute_plan
from coremltools.models.utils import load_spec

CPU, GPU, ANE = (
    object.__new__(getattr(compute_device, f"ML{name}ComputeDevice"))
    for name in ("CPU", "GPU", "NeuralEngine")
)


def evaluate(package, inputs):
    """Each result is rounded to half precision."""
    data = Path(package, "Data/com.apple.CoreML")
    function = load_spec(str(data / "model.mlmodel")).mlProgram.functions["main"]
    block = function.block_specializations[function.opset]
    values = {name: array.astype(np.float16) for name, array in inputs.items()}
    for operation in block.operations:
        given = {key: values.get(each.arguments[0].name) for key, each in operation.inputs.items()}
        if operation.type == "const":
            if (value := operation.attributes["val"]).HasField("blobFileValue"):
                bits = _BlobStorageReader(str(data / "weights/weight.bin")).read_fp16_data(
                    value.blobFileValue.offset
                )
                shape = [each.constant.size for each in value.type.tensorType.dimensions]
                values[operation.outputs[0].name] = (
                    np.asarray(bits, np.uint16).view(np.float16).reshape(shape)
                )
            continue
        x = given["x"].astype(np.float32)
        if operation.type == "conv":
            assert given["weight"].shape[2:] == (1, 1)
            result = (given["weight"][:, :, 0, 0].astype(np.float32) @ x[0, :, 0])[None, :, None]
        elif operation.type == "add":
            result = x + given["y"]
        else:
            assert operation.type == "relu"
            result = np.maximum(x, 0)
        values[operation.outputs[0].name] = result.astype(np.float16)
    return {name: values[name].astype(np.float32) for name in block.outputs}


def block(*operations):
    return compute_plan.MLModelStructureProgramBlock([], list(operations), [])


def operation(device, weight=None, *blocks):
    return compute_plan.MLModelStructureProgramOperation({}, "ios16.conv", [], list(blocks), (device, weight))


def program(*operations, function="main"):
    functions = {function: compute_plan.MLModelStructureProgramFunction([], block(*operations))}
    return compute_plan.MLModelStructure(None, compute_plan.MLModelStructureProgram(functions), None)


def network(*devices):
    layers = [compute_plan.MLModelStructureNeuralNetworkLayer("n", "t", [], [], (d, None)) for d in devices]
    return compute_plan.MLModelStructure(compute_plan.MLModelStructureNeuralNetwork(layers), None, None)


def pipeline(*parts):
    named = [(f"model{n}", part) for n, part in enumerate(parts)]
    return compute_plan.MLModelStructure(None, None, compute_plan.MLModelStructurePipeline(named))


class PlanProxy:
    def __init__(self, structure):
        self.model_structure = structure

    def get_compute_device_usage_for_mlprogram_operation(self, step):
        device, _ = step.__proxy__
        return device and compute_plan.MLComputePlanDeviceUsage(device, [CPU, GPU, ANE])

    get_compute_device_usage_for_neuralnetwork_layer = get_compute_device_usage_for_mlprogram_operation

    def get_estimated_cost_for_mlprogram_operation(self, step):
        _, weight = step.__proxy__
        return None if weight is None else compute_plan.MLComputePlanCost(weight)


def library(scratch):
    """Gives the proxy class, and a record of its calls whose `predict`, `plan` and `fails` a test may set."""
    mac = SimpleNamespace(compiled=[], loaded=[], fed=[], predict=None, fails={})
    mac.plan = program(operation(None), operation(ANE, 0.9), operation(CPU, 0.1))

    known = {}

    def reach(step):
        if step in mac.fails:
            raise RuntimeError(mac.fails[step])

    class ModelProxy:
        def __init__(self, path, units, function, hints, asset):
            reach("load")
            self.path = path
            mac.loaded.append((path, units))

        def predict(self, inputs, state):
            reach("predict")
            mac.fed.append((dict(inputs), state))
            if mac.predict:
                return mac.predict(inputs)
            if (key := (self.path, *(array.tobytes() for array in inputs.values()))) not in known:
                known[key] = evaluate(self.path, inputs)  # It takes seconds for `decode`.
            return known[key]

        def newState(self):  # noqa: N802
            return "state"

        @staticmethod
        def compileModel(source):  # noqa: N802
            reach("compile")
            mac.compiled.append(source)
            return shutil.copytree(source, Path(tempfile.mkdtemp(dir=scratch), "m.mlmodelc"))

        @staticmethod
        def get_compute_plan(path, units):
            reach("plan")
            assert (path, units) == mac.loaded[-1]
            return compute_plan.MLComputePlan(PlanProxy(mac.plan))

    return ModelProxy, mac
