"""Core ML's compute units. Each allows some devices, always with the CPU, and Core ML chooses among them."""

from typing import NamedTuple


class Units(NamedTuple):
    core_ml_name: str
    devices: tuple[str, ...]
    """The one hoped for comes first."""


UNITS = {
    "ane": Units("CPU_AND_NE", ("npu0", "cpu")),
    "gpu": Units("CPU_AND_GPU", ("gpu0", "cpu")),
    "cpu": Units("CPU_ONLY", ("cpu",)),
    "all": Units("ALL", ("npu0", "gpu0", "cpu")),
}


def units_for(device: str | None) -> str:
    """Those meant when none are named."""
    return next((name for name, units in UNITS.items() if units.devices[0] == device), "ane")
