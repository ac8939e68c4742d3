"""AMD's XDNA NPU, from sysfs alone: an ioctl would wake it. `amdgpu` gives its load, power and clock."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from latmond.core.gpus import pci_identity
from latmond.model.devices import Device, DeviceKind
from latmond.model.readings import Quantity, Sample, UnavailableError
from latmond.sensors.files import list_folder, read_optional
from latmond.sensors.host.autosuspend import SpacedReads
from latmond.sensors.host.pci import hwmon_folder, is_awake
from latmond.sensors.options import SensorOptions
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import readings_of

_VENDOR = 0x1022
_MODELS: dict[tuple[int, int | None], tuple[str, int | None]] = {
    # Rated at 10 and 16 TOPS, but they share an id.
    (0x1502, None): ("XDNA (Phoenix or Hawk Point)", None),
    (0x17F0, 0x10): ("XDNA 2 (Strix Point)", 50),
    (0x17F0, 0x11): ("XDNA 2 (Strix Halo)", 50),
    (0x17F0, 0x20): ("XDNA 2 (Krackan)", 50),
    (0x17F0, None): ("XDNA 2", None),
}
"""By PCI device and revision, since the name in `vbnv` changes with the driver and can be blank."""


class Npu(NamedTuple):
    name: str
    folder: Path
    """Its PCI function in sysfs."""
    node: str
    """Its name in /dev/accel."""
    address: str
    model: str
    rated_tops: int | None


def list_npus(sysfs: Path) -> list[Npu]:
    """AMD's only: other makers' accelerators share the class."""
    found: list[Npu] = []
    for node in sorted(list_folder(sysfs / "class/accel") or ()):
        folder = sysfs / "class/accel" / node / "device"
        identity = re.fullmatch(r"accel\d+", node) and pci_identity(folder)
        if identity and identity[1] == _VENDOR:
            address, _, device = identity
            revision = read_optional(folder / "revision", lambda data: int(data, 16))
            unknown = f"XDNA ({_VENDOR:04x}:{device:04x})", None
            model = _MODELS.get((device, revision)) or _MODELS.get((device, None), unknown)
            found.append(Npu(DeviceKind.NPU.device(len(found)), folder, node, address, *model))
    return found


def parse_firmware(data: bytes) -> str:
    if not re.fullmatch(rb"\d{1,10}(\.\d{1,10}){1,4}\s*", data):
        raise ValueError("expected a dotted version")
    return data.decode().strip()


class AmdxdnaSensor:
    name = "amdxdna"

    def __init__(self, options: SensorOptions) -> None:
        self._sysfs = options.sysfs
        self._ranges = RangeCheck()
        self._spaced: dict[str, SpacedReads[float | None]] = defaultdict(SpacedReads)

    def read(self, now: float) -> Sample:
        if not (npus := list_npus(self._sysfs)):
            raise UnavailableError(f"no AMD NPU in {self._sysfs}/class/accel")
        readings = []
        for npu in npus:
            firmware = self._ranges.read(npu.folder / "fw_version", parse_firmware) or ""
            readings.append(Device(npu.name, npu.model, self.name, firmware).reading())
            awake = is_awake(npu.folder)
            celsius = self._spaced[npu.address].read(npu.folder, now, partial(self._temperature, npu))
            readings += readings_of(
                {Quantity.DEVICE_AWAKE: awake, Quantity.DEVICE_TEMPERATURE: celsius}, npu.name
            )
        return Sample((*readings, self._ranges.reading(self.name)))

    def _temperature(self, npu: Npu) -> float | None:
        if not (hwmon := hwmon_folder(npu.folder)):
            return None
        return self._ranges.number(hwmon / "temp1_input", Quantity.DEVICE_TEMPERATURE, 1000)
