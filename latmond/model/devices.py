"""The parts of a machine that do work. Labels, settings and stored records name them, as in `gpu0`."""

from dataclasses import dataclass
from enum import StrEnum

from latmond.model.readings import Quantity, Reading, Values


class DeviceKind(StrEnum):
    CPU = "cpu"
    GPU = "gpu"
    NPU = "npu"
    SOC = "soc"
    """The whole chip, for what its devices share, such as the power budget."""
    REMOTE = "remote"
    """Whatever an LLM server on another machine runs on."""

    def device(self, index: int = 0) -> str:
        """The name of one of this kind. Only GPUs and NPUs are numbered."""
        return f"{self}{index}" if self in (DeviceKind.GPU, DeviceKind.NPU) else str(self)


CPU, SOC, REMOTE = DeviceKind.CPU.device(), DeviceKind.SOC.device(), DeviceKind.REMOTE.device()
FIRST_GPU, FIRST_NPU = DeviceKind.GPU.device(), DeviceKind.NPU.device()
POOL_KINDS = {"gtt": DeviceKind.GPU, "vram": DeviceKind.GPU, "npu": DeviceKind.NPU}
"""The pools in which a process's memory shows that it uses a device."""


def kind_of(device: str) -> DeviceKind:
    """Raises ValueError if that is no device's name."""
    return DeviceKind(device.rstrip("0123456789"))


@dataclass(frozen=True)
class Device:
    """What a sensor knows a device to be. A field that it cannot tell is empty."""

    name: str
    model: str = ""
    driver: str = ""
    firmware: str = ""

    @property
    def kind(self) -> DeviceKind:
        return kind_of(self.name)

    @property
    def is_made_for_llms(self) -> bool:
        """Nobody would run a model on the CPU beside this GPU. Many small ones are no faster than a CPU."""
        return self.kind is DeviceKind.GPU and (
            "Strix Halo" in self.model or self.model.startswith("Apple M")
        )

    def reading(self) -> Reading:
        return Reading(Quantity.DEVICE_INFO, 1, (self.name, self.model, self.driver, self.firmware))


def devices_in(values: Values) -> dict[str, Device]:
    """Those that a sensor covers, by name."""
    found = (Device(*labels) for labels in values.get(Quantity.DEVICE_INFO, {}))
    return {device.name: device for device in found}
