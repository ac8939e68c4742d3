"""What a run costs besides time: its worker's memory, and the power that the sensors see."""

import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Self

import psutil

from latmond.core.units import KIB
from latmond.model.readings import Quantity, UnavailableError, close_sensor
from latmond.sensors.amd.fdinfo import read_client
from latmond.sensors.apple.libsystem import libsystem
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors

_POWER_SENSORS = ("amdgpu", "ioreport", "smc")
_EVERY_SECONDS = 0.2


def _device_memory(process: Path) -> int:
    clients = {}
    for file in process.glob("fdinfo/*"):
        with suppress(OSError):
            if client := read_client(str(file)):
                clients[client.address, client.number] = sum(client.memory.values())
    return sum(clients.values())


def _children(pid: int, procfs: Path) -> list[int]:
    with suppress(OSError, psutil.Error):
        if sys.platform == "darwin":
            return [child.pid for child in psutil.Process(pid).children()]
        files = procfs.glob(f"{pid}/task/*/children")  # psutil would read every process of the host.
        return [int(child) for file in files for child in file.read_bytes().split()]
    return []


def _family_memory(pid: int, procfs: Path, parent: Sequence[bytes] = ()) -> int:
    """Of a process and all below it. A page that several share, as after a fork, counts once."""
    children, own, lines = _children(pid, procfs), 0, list[bytes]()
    with suppress(OSError, KeyError, UnavailableError):  # It may have ended.
        if sys.platform == "darwin":
            own = libsystem().usage(pid)["footprint"]
        else:
            rollup = (procfs / f"{pid}/smaps_rollup").read_bytes()
            # Between vfork and exec a child shows its parent's memory, with the same addresses and RSS.
            if (lines := rollup.splitlines()[:2]) != parent:
                own = _sizes(rollup)[b"Pss"] + _device_memory(procfs / str(pid))
    return own + sum(_family_memory(child, procfs, lines) for child in children)


def _sizes(text: bytes) -> dict[bytes, int]:
    return {key: int(size) * KIB for key, size in re.findall(rb"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def memory_with_children(pid: int, procfs: Path = Path("/proc")) -> int:
    """Bytes now. 0 if it has no child, which is cheap to find out."""
    return _family_memory(pid, procfs) if _children(pid, procfs) else 0


def memory_of(pid: int, procfs: Path = Path("/proc")) -> tuple[int, int] | None:
    """Bytes now, and the most so far as far as the system tells. Both include what it holds on a GPU."""
    with suppress(OSError, KeyError, UnavailableError):
        if sys.platform == "darwin":
            footprint = libsystem().usage(pid)["footprint"]
            return footprint, footprint
        process = procfs / str(pid)
        sizes, held = _sizes((process / "status").read_bytes()), _device_memory(process)
        return sizes[b"VmRSS"] + held, sizes[b"VmHWM"] + held
    return None


def mean_watts(powers: list[float], energies: list[tuple[float, float]]) -> float | None:
    """A counter misses nothing between two looks, so it comes first."""
    if len(energies) > 1 and (joules := energies[-1][1] - energies[0][1]) > 0:
        return joules / (energies[-1][0] - energies[0][0])
    return fmean(powers) if powers else None


class PowerMeter:
    """Reads the sensors on a thread of its own while it is entered."""

    def __init__(self, options: SensorOptions) -> None:
        self._sensors = [sensor for sensor in build_sensors(options) if sensor.name in _POWER_SENSORS]
        self._powers: defaultdict[str, list[float]] = defaultdict(list)
        self._energies: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def _look(self) -> None:
        for sensor in self._sensors:
            with suppress(Exception):  # A sensor that fails gives no figure.
                for quantity, value, labels in sensor.read(now := time.monotonic()).readings:
                    if quantity is Quantity.DEVICE_POWER:
                        self._powers[labels[0]].append(value)
                    elif quantity is Quantity.DEVICE_ENERGY:
                        self._energies[labels[0]].append((now, value))

    def _watch(self) -> None:
        self._look()
        while not self._done.wait(_EVERY_SECONDS):
            self._look()
        for sensor in self._sensors:
            close_sensor(sensor)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join(2)

    def watts(self) -> dict[str, float]:
        devices = sorted({*self._powers, *self._energies})
        return {each: w for each in devices if (w := mean_watts(self._powers[each], self._energies[each]))}
