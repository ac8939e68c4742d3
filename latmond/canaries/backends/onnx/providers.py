"""ONNX Runtime's execution providers, and the kind of device that each runs on."""

CPU = "CPUExecutionProvider"
COREML = "CoreMLExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
ROCM = "ROCMExecutionProvider"
VITIS = "VitisAIExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"

DEVICE_OF = {
    CPU: "cpu",
    "DnnlExecutionProvider": "cpu",
    "XnnpackExecutionProvider": "cpu",
    MIGRAPHX: "gpu",
    ROCM: "gpu",
    "CUDAExecutionProvider": "gpu",
    "TensorrtExecutionProvider": "gpu",
    WEBGPU: "gpu",
    VITIS: "npu",
}
"""Others can be used too, but then the owner must say which device they mean."""
DEFAULT_FOR = {"cpu": CPU, "gpu": MIGRAPHX, "npu": VITIS}

_SUFFIX = "ExecutionProvider"


def full_name(name: str) -> str:
    """`vitisai` is `VitisAIExecutionProvider`."""
    name = name.strip()
    if not name.lower().endswith(_SUFFIX.lower()):
        name += _SUFFIX
    return next((known for known in (*DEVICE_OF, COREML) if known.lower() == name.lower()), name)
