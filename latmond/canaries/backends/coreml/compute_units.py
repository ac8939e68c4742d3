"""Core ML's compute units. Each allows some devices, always with the CPU, and Core ML chooses among them."""

from typing import NamedTuple

from latmond.model.devices import CPU, FIRST_GPU, FIRST_NPU


class Units(NamedTuple):
    core_ml_name: str
    devices: tuple[str, ...]
    """The preferred device comes first."""


UNITS = {
    "ane": Units("CPU_AND_NE", (FIRST_NPU, CPU)),
    "gpu": Units("CPU_AND_GPU", (FIRST_GPU, CPU)),
    "cpu": Units("CPU_ONLY", (CPU,)),
    "all": Units("ALL", (FIRST_NPU, FIRST_GPU, CPU)),
}


def units_for(device: str | None) -> str:
    """The compute units to use for a device when the owner names none."""
    return next((name for name, units in UNITS.items() if units.devices[0] == device), "ane")
