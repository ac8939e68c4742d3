"""Drops a device's sentinels and impossible values, and counts them."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from latmond.model.readings import Quantity, Reading
from latmond.sensors.files import MAX_MEMORY_BYTES, parse_count, read_required

T = TypeVar("T")

_RANGES = {
    Quantity.DEVICE_BUSY: (0, 1),
    Quantity.DEVICE_POWER: (0, 2000),
    Quantity.DEVICE_TEMPERATURE: (0.01, 150),
    Quantity.DEVICE_SKIN_TEMPERATURE: (0.01, 150),
    Quantity.DEVICE_CLOCK: (0, 10e9),
    Quantity.DEVICE_MEMORY_CLOCK: (0, 10e9),
    Quantity.DEVICE_DRAM_READ: (0, 1e13),
    Quantity.DEVICE_DRAM_WRITE: (0, 1e13),
    Quantity.DEVICE_MEMORY_USED: (0, MAX_MEMORY_BYTES),
    Quantity.DEVICE_MEMORY_LIMIT: (1, MAX_MEMORY_BYTES),
}


class RangeCheck:
    """Each sensor has its own, which counts the values that it rejects."""

    def __init__(self) -> None:
        self.rejected = 0

    def check(self, quantity: Quantity, value: float) -> float | None:
        low, high = _RANGES[quantity]
        if low <= value <= high:
            return value
        self.rejected += 1
        return None

    def read(self, path: Path, parse: Callable[[bytes], T]) -> T | None:
        """A refused or empty read is not counted as rejected, since that is how a driver resets."""
        try:
            return read_required(path, lambda data: parse(data) if data else None)
        except ValueError:
            self.rejected += 1
        except OSError:
            pass
        return None

    def number(self, path: Path, quantity: Quantity, per_unit: float = 1) -> float | None:
        raw = self.read(path, parse_count)
        return None if raw is None else self.check(quantity, raw / per_unit)

    def reading(self, sensor: str) -> Reading:
        return Reading(Quantity.SENSOR_REJECTED, self.rejected, (sensor,))
