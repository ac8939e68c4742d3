"""ONNX Runtime's execution providers, and the kind of device that each runs on."""

from latmond.model.devices import DeviceKind

CPU = "CPUExecutionProvider"
COREML = "CoreMLExecutionProvider"
MIGRAPHX = "MIGraphXExecutionProvider"
ROCM = "ROCMExecutionProvider"
VITIS = "VitisAIExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"

DEVICE_OF = {
    **dict.fromkeys((CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider"), DeviceKind.CPU),
    **dict.fromkeys(
        (MIGRAPHX, ROCM, "CUDAExecutionProvider", "TensorrtExecutionProvider", WEBGPU), DeviceKind.GPU
    ),
    VITIS: DeviceKind.NPU,
}
"""Others can be used too, but then the owner must say which device they mean."""
DEFAULT_FOR: dict[str, str] = {DeviceKind.CPU: CPU, DeviceKind.GPU: MIGRAPHX, DeviceKind.NPU: VITIS}

_SUFFIX = "ExecutionProvider"


def full_name(name: str) -> str:
    """`vitisai` is `VitisAIExecutionProvider`."""
    name = name.strip()
    if not name.lower().endswith(_SUFFIX.lower()):
        name += _SUFFIX
    return next((known for known in (*DEVICE_OF, COREML) if known.lower() == name.lower()), name)
