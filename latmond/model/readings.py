"""What sensors hand over. A value that could not be measured has no reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

HOST = "host"

Owner = tuple[int, float] | str
"""A process by its PID and start, or the source of a reading."""


class Quantity(Enum):
    """What a reading measures, in base units. `export.metrics.table` gives its labels and meaning."""

    __hash__ = object.__hash__  # Enum's own is Python code, and these are the keys of every reading.

    MEMORY_TOTAL = auto()
    MEMORY_AVAILABLE = auto()
    MEMORY_ROOM = auto()
    SWAP_TOTAL = auto()
    SWAP_USED = auto()
    SWAP_IN = auto()
    SWAP_OUT = auto()
    PAGED_IN = auto()
    DECOMPRESSED = auto()
    OOM_KILLS = auto()
    MEMORY_PRESSURE_LEVEL = auto()
    THERMAL_PRESSURE_LEVEL = auto()
    ON_BATTERY = auto()
    HAS_BATTERY = auto()
    DARK_WAKE = auto()
    CPU_CORES = auto()
    PRESSURE_STALLED = auto()
    PRESSURE_RATIO = auto()
    CGROUP_MEMORY_LIMIT = auto()
    CGROUP_MEMORY_USED = auto()
    CGROUP_CPU_LIMIT = auto()
    CGROUP_CPU_THROTTLED = auto()
    PROCESS_MEMORY = auto()
    PROCESS_HELD = auto()
    PROCESS_ROOM = auto()
    PROCESS_OOM_KILLS = auto()
    PROCESS_CPU = auto()
    PROCESS_INSTANCES = auto()
    PROCESS_THROTTLED = auto()
    PROCESS_ENGINE = auto()
    PROCESS_DEVICE_OPEN = auto()
    PROCESS_UNTIMED = auto()
    PROCESSES_UNREADABLE = auto()
    ROCM_PROCESSES = auto()
    GPU_UNTIMED_PROCESSES = auto()
    DEVICE_INFO = auto()
    DEVICE_CORES = auto()
    DEVICE_BUSY = auto()
    DEVICE_AWAKE = auto()
    DEVICE_MAY_SLEEP = auto()
    DEVICE_POWER = auto()
    DEVICE_ENERGY = auto()
    DEVICE_RESETS = auto()
    DEVICE_TEMPERATURE = auto()
    DEVICE_SKIN_TEMPERATURE = auto()
    DEVICE_CLOCK = auto()
    DEVICE_TOP_CLOCK = auto()
    DEVICE_MEMORY_CLOCK = auto()
    DEVICE_DRAM_READ = auto()
    DEVICE_DRAM_WRITE = auto()
    DEVICE_POWER_MODE = auto()
    DEVICE_THROTTLED = auto()
    DEVICE_THROTTLE_TICKS = auto()
    DEVICE_MEMORY_USED = auto()
    DEVICE_MEMORY_ACTIVE = auto()
    DEVICE_MEMORY_LIMIT = auto()
    DEVICE_MEMORY_HEADROOM = auto()
    DEVICE_MEMORY_UNOWNED = auto()
    SENSOR_REJECTED = auto()
    DAEMON_CPU = auto()
    DAEMON_MEMORY = auto()
    DAEMON_OPEN_FILES = auto()
    DAEMON_THREADS = auto()


class Reading(NamedTuple):
    """One finite value. `labels` are clean text (`latmond.core.text.clean`), in the metric's order."""

    quantity: Quantity
    value: float
    labels: tuple[str, ...] = ()


Values = Mapping[Quantity, Mapping[tuple[str, ...], float]]
"""Readings by quantity, then by labels."""


def value_of(values: Values, quantity: Quantity, *labels: str) -> float | None:
    return values.get(quantity, {}).get(labels)


@dataclass(frozen=True)
class MemoryUse:
    """Memory held by something that could leak."""

    subject: str
    used_bytes: float
    room_bytes: float | None = None
    """What is left below a limit of its own, such as its cgroup's. The host's limit applies besides."""
    owners: frozenset[Owner] = frozenset()
    """When none of the previous ones is left, it has restarted."""
    gpu: str | None = None
    """Where it lies, if that GPU's limit binds it and not the host's."""
    parts: Mapping[Owner, float] = field(default_factory=dict, hash=False)
    """The bytes of each process, where it is a sum of processes."""
    process: str | None = None
    """The name of the processes that hold it, if it is theirs."""
    pools: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Where it lies, such as `anonymous`, `swap` and `gtt`."""
    cache_bytes: float | None = None
    """By how much its caches may grow in all, where its settings bound them."""


@dataclass(frozen=True)
class Sample:
    """What one sensor read at one time. No two readings share a quantity and labels."""

    readings: tuple[Reading, ...] = ()
    uses: tuple[MemoryUse, ...] = ()


class UnavailableError(Exception):
    """This host has nothing for the sensor to read, which is no fault. The message says why."""


class Sensor(Protocol):
    """Read from one thread of its own, so it may block and keep state. Constructing it does no I/O.

    If it has a `close` method, that is called on the same thread when it is no longer used.
    """

    name: str

    def read(self, now: float) -> Sample:
        """Measure. `now` is monotonic seconds, for rates. Any exception withdraws the sensor's series."""
        ...


def close_sensor(sensor: Sensor) -> None:
    if close := getattr(sensor, "close", None):
        close()
