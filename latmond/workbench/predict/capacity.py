"""How much memory a model may take on this machine, and the largest model that fits in it."""

import math
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from latmond.core.errors import InputError
from latmond.core.gpus import AMD, AMD_INTEGRATED, list_gpus
from latmond.model.readings import Quantity as Q
from latmond.model.readings import UnavailableError, Values, close_sensor, value_of
from latmond.sensors.helper import ChildLink, Connect
from latmond.sensors.host.memory import is_containers_meminfo
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors
from latmond.workbench.predict.model import MAX_PARAMETERS, from_parameters
from latmond.workbench.predict.quants import BITS
from latmond.workbench.predict.roofline import Job, Json, memory

USABLE_SHARE, WARNING_SHARE = 0.7, 0.8
QUANTS = ("fp32", "fp16", "q8_0", "int8", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "int4", "q3_k_m", "q2_k")
_SENSORS = ("memory", "cgroup", "amdgpu", "metal", "ioreg")
_PATIENCE_SECONDS = 60
_SMALLEST = 1e6


class Room(NamedTuple):
    device: str
    basis: str
    """`gpu_limit`, or `share_of_memory`."""
    limit_bytes: float
    """On an empty machine."""
    free_bytes: float | None
    used_ratio: float | None


def read_memory(options: SensorOptions, platform: str = sys.platform, connect: Connect = ChildLink) -> Values:
    values: dict[Q, dict[tuple[str, ...], float]] = {}

    def read() -> None:
        sensors = build_sensors(options, platform, connect)
        try:
            for sensor in (each for each in sensors if each.name in _SENSORS):
                with suppress(OSError, ValueError, UnavailableError):  # `latmond doctor` tells why.
                    for reading in sensor.read(time.monotonic()).readings:
                        values.setdefault(reading.quantity, {})[reading.labels] = reading.value
        finally:
            for sensor in sensors:
                close_sensor(sensor)

    thread = threading.Thread(target=read, daemon=True)  # A broken driver can hang a read.
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    if thread.is_alive() or not value_of(values, Q.MEMORY_TOTAL):
        raise InputError("cannot read this machine's memory; `latmond doctor` tells why")
    return values


def _host_room(values: Values) -> Room:
    total, free = values[Q.MEMORY_TOTAL][()], value_of(values, Q.MEMORY_AVAILABLE)
    limit, used = value_of(values, Q.CGROUP_MEMORY_LIMIT), value_of(values, Q.CGROUP_MEMORY_USED)
    if limit and limit < total:
        total, free = limit, None if free is None or used is None else min(free, max(limit - used, 0))
    usable = USABLE_SHARE * total
    if free is None:
        return Room("cpu", "share_of_memory", usable, None, None)
    return Room("cpu", "share_of_memory", usable, min(usable, free), 1 - free / total)


def _gpu_room(values: Values, name: str, integrated: bool, ram: float) -> Room | None:
    pools = ("vram", "gtt", "unified") if integrated else ("vram", "unified")
    limits = {pool: size for pool in pools if (size := value_of(values, Q.DEVICE_MEMORY_LIMIT, name, pool))}
    if not limits or (integrated and "gtt" not in limits):
        return None
    used = {p: size for p in limits if (size := value_of(values, Q.DEVICE_MEMORY_USED, name, p)) is not None}
    # A limit on borrowed memory can be set above what there is to borrow.
    limit = sum(size if pool == "vram" else min(size, ram) for pool, size in limits.items())
    free = value_of(values, Q.DEVICE_MEMORY_HEADROOM, name)
    # A Mac's allocations can pass the limit, and even the RAM. They are then no share of it.
    told = len(used) == len(limits) and sum(used.values()) <= limit
    return Room(name, "gpu_limit", limit, free, sum(used.values()) / limit if told else None)


def rooms(values: Values, options: SensorOptions) -> list[Room]:
    """Each GPU whose limit is known, then the CPU."""
    gpus = list_gpus(options.sysfs)
    integrated = {gpu.name for gpu in gpus if gpu.vendor == AMD and gpu.device in AMD_INTEGRATED}
    ram = math.inf if is_containers_meminfo(options.procfs) else values[Q.MEMORY_TOTAL][()]
    names = sorted({name for name, _ in values.get(Q.DEVICE_MEMORY_LIMIT, {})})
    return [
        *filter(None, (_gpu_room(values, name, name in integrated, ram) for name in names)),
        _host_room(values),
    ]


def largest(size: float, quant: str, job: Job) -> int:
    """The most parameters for which `predict` needs no more than `size`; 0 if not even a million fit."""

    def fits(parameters: float) -> bool:
        return sum(memory(from_parameters(parameters, quant, BITS[quant]), job).values()) <= size

    low, high = _SMALLEST, MAX_PARAMETERS
    if not fits(low):
        return 0
    while high > low * 1.0001:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if fits(middle) else (low, middle)
    return int(low)


def capacity(found: list[Room], job: Job) -> Json:
    """For the first GPU, or else the CPU. Any of them can be too full."""
    room = found[0]
    sizes = {"parameters_now": room.free_bytes, "parameters_empty": room.limit_bytes}
    return {key: value for key, value in room._asdict().items() if value is not None} | {
        "context_tokens": job.context,
        "models": [
            {"quant": quant, "bits_per_weight": BITS[quant]}
            | {key: largest(size, quant, job) for key, size in sizes.items() if size is not None}
            for quant in QUANTS
        ],
        "warnings": [
            f"{each.used_ratio:.0%} of {each.device.replace('cpu', 'the host')}'s memory is in use."
            for each in found
            if each.used_ratio is not None and each.used_ratio > WARNING_SHARE
        ],
    }
