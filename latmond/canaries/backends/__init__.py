"""The runtimes of canaries. Each is a module with `load(canary) -> LoadedModel`, imported by its worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from latmond.model.devices import DeviceKind

BACKENDS: dict[str, tuple[DeviceKind, ...]] = {
    "numpy": (DeviceKind.CPU,),
    "mlx": (DeviceKind.CPU, DeviceKind.GPU),
    "vulkan": (DeviceKind.CPU, DeviceKind.GPU),
    "onnx": (DeviceKind.CPU, DeviceKind.GPU, DeviceKind.NPU),
    "coreml": (DeviceKind.CPU, DeviceKind.GPU, DeviceKind.NPU),
}
"""Each backend, with the kinds of device that it can run on."""
FILE_BACKENDS = ("onnx", "coreml")
"""Those that also run the owner's own model."""
FIXED_BACKENDS = ("vulkan", *FILE_BACKENDS)
"""Those with their own `decode` and `prefill`, of one shape. The rest run all that `architectures` builds."""


class LoadedModel(ABC):
    """A model, ready to run on the device that its canary asked for."""

    runtime: str
    """The runtime and its version."""
    bytes_moved: float | None = None
    flops: float | None = None
    # The next four have the same meaning as the fields of Probe.
    device: str | None = None
    load_seconds: Mapping[str, float] = MappingProxyType({})
    operations: Mapping[str, int] = MappingProxyType({})
    signature: Mapping[str, Sequence[Mapping[str, Any]]] = MappingProxyType({})

    def prepare(self) -> None:  # noqa: B027 - most runtimes have nothing to prepare
        """Do the host's work for the next run now, so that it is not timed. Calling it is optional."""

    @abstractmethod
    def run(self) -> float | None:
        """One inference, to completion. Returns its seconds on the device, if that has a clock."""

    @abstractmethod
    def check(self) -> None:
        """Raise CanaryError unless the last run's output is right."""

    def outputs(self) -> Sequence[Any]:
        """The last run's outputs, each of which numpy can read. Empty if the backend does not keep them."""
        return ()

    def runtime_memory(self) -> dict[str, float]:
        """Bytes by kind, where the runtime counts them."""
        return {}
