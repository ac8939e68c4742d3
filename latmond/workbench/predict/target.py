"""The device that the user named, and the memory that a model may take on it."""

from pathlib import Path
from typing import NamedTuple

from latmond.core.units import GIB
from latmond.sensors.options import SensorOptions
from latmond.workbench.predict.capacity import USABLE_SHARE, read_memory, rooms
from latmond.workbench.predict.devices import HOSTS, DeviceSpec, find_device, load_devices, normal_name
from latmond.workbench.predict.roofline import Json


class DeviceMemory(NamedTuple):
    device: DeviceSpec
    limit_bytes: float | None
    free_bytes: float | None = None
    note: str | None = None


def _host(with_gpu: bool) -> DeviceMemory:
    from latmond.canaries.defaults import gpu_backend
    from latmond.workbench.predict.host import measure_host

    backend = gpu_backend() if with_gpu else None
    values = read_memory(options := SensorOptions())
    found = rooms(values, options)
    device, room = measure_host(values, found[-1].free_bytes, backend), found[0 if backend else -1]
    return DeviceMemory(device, room.limit_bytes, room.free_bytes)


def _listed(device: DeviceSpec) -> DeviceMemory:
    if device.memory_limit_gib:
        return DeviceMemory(device, device.memory_limit_gib * GIB)
    if not device.memory_gib:
        return DeviceMemory(device, None, note="The device's memory is unknown: give --memory.")
    note = f"The limit is {USABLE_SHARE:.0%} of {device.memory_gib:g} GiB. For another size, give --memory."
    return DeviceMemory(device, USABLE_SHARE * device.memory_gib * GIB, note=note)


def find_target(name: str, own: Path | None, memory: float | None, limit: float | None) -> DeviceMemory:
    if (normal := normal_name(name)) in HOSTS:
        target = _host(normal == "host")
    else:
        target = _listed(find_device(load_devices(own), name))
    if limit := limit or (memory and USABLE_SHARE * memory):
        return DeviceMemory(target.device, limit)
    return target


def judged(result: Json, target: DeviceMemory, notes: tuple[str | None, ...]) -> Json:
    """A prediction with its device, and whether it fits: None where the device's memory is unknown."""
    device, needed = target.device, result["memory_bytes"]
    figures = device.model_dump(include={"bandwidth_gb_per_second", "tflops"}, exclude_none=True)
    result = {"device": device.name} | figures | result | {"fits": None}
    if target.limit_bytes:
        result |= {"memory_limit_bytes": int(target.limit_bytes), "fits": needed <= target.limit_bytes}
    if target.free_bytes is not None:
        result |= {"memory_free_bytes": int(target.free_bytes), "fits_now": needed <= target.free_bytes}
    unknown = [key for key in ("bandwidth_gb_per_second", "tflops") if key not in figures]
    lacks = [f"The device's `{key}` is unknown, so what needs it is left out." for key in unknown]
    result.setdefault("warnings", [])
    return result | {"notes": list(filter(None, (*notes, device.note, *lacks, target.note)))}
