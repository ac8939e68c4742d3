"""amdgpu's binary `gpu_metrics` table, in the versions that APUs use. Offsets follow kgd_pp_interface.h."""

import struct
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from latmond.model.devices import CPU, FIRST_NPU, SOC, DeviceKind
from latmond.model.readings import Quantity as Q
from latmond.sensors.range_check import RangeCheck

GPU, NPU = DeviceKind.GPU, FIRST_NPU
"""The table does not say which GPU it belongs to, so the sensor puts in that GPU's name."""

Limit = tuple[str, str]
"""A part, and a reason for which it can be throttled."""

_SPL, _FPPT, _SPPT, _PROCHOT = ((SOC, reason) for reason in ("spl", "fppt", "sppt", "prochot"))
_HOT_CPU, _HOT_GPU, _HOT_SOC = ((part, "thermal") for part in (CPU, GPU, SOC))


class _Field(NamedTuple):
    """Where a value lies in the table. If two fields give the same value, the first that is filled counts."""

    part: str
    quantity: Q
    offset: int
    format: str
    per_unit: float
    combine: Callable[[Sequence[float]], float] = max


class _Layout(NamedTuple):
    size: int
    fields: tuple[_Field, ...]
    residencies: Mapping[Limit, int] = {}
    """Offsets of cumulative counters, in milliseconds."""
    status: tuple[int, str] | None = None
    """The offset and format of the limits engaged now."""
    bits: Mapping[Limit, tuple[int, ...]] = {}


class GpuMetrics(NamedTuple):
    values: dict[tuple[str, Q], float]
    ticks: dict[Limit, int]
    engaged: dict[Limit, bool]


_PER_HERTZ = _PER_BYTE = 1e-6
_TEMPERATURES = (
    _Field(GPU, Q.DEVICE_TEMPERATURE, 4, "H", 100),
    _Field(SOC, Q.DEVICE_TEMPERATURE, 6, "H", 100),
)
_V2 = (
    *_TEMPERATURES,
    _Field(CPU, Q.DEVICE_TEMPERATURE, 8, "8H", 100),
    _Field(SOC, Q.DEVICE_POWER, 40, "H", 1000),
    _Field(CPU, Q.DEVICE_POWER, 42, "H", 1000),
    _Field(GPU, Q.DEVICE_POWER, 46, "H", 1000),
    _Field(GPU, Q.DEVICE_CLOCK, 76, "H", _PER_HERTZ),
    _Field(GPU, Q.DEVICE_CLOCK, 64, "H", _PER_HERTZ),
    _Field(CPU, Q.DEVICE_CLOCK, 88, "8H", _PER_HERTZ),
    _Field(SOC, Q.DEVICE_MEMORY_CLOCK, 80, "H", _PER_HERTZ),
    _Field(SOC, Q.DEVICE_MEMORY_CLOCK, 68, "H", _PER_HERTZ),
)
_V2_PERCENT = (*_V2, _Field(GPU, Q.DEVICE_BUSY, 28, "H", 100))
_V2_CENTIPERCENT = (*_V2, _Field(GPU, Q.DEVICE_BUSY, 28, "H", 10_000))
_V3 = (
    *_TEMPERATURES,
    _Field(CPU, Q.DEVICE_TEMPERATURE, 8, "16H", 100),
    _Field(SOC, Q.DEVICE_SKIN_TEMPERATURE, 40, "H", 100),
    _Field(GPU, Q.DEVICE_BUSY, 42, "H", 100),
    _Field(NPU, Q.DEVICE_BUSY, 46, "8H", 100, fmean),
    _Field(SOC, Q.DEVICE_DRAM_READ, 94, "H", _PER_BYTE),
    _Field(SOC, Q.DEVICE_DRAM_WRITE, 96, "H", _PER_BYTE),
    _Field(SOC, Q.DEVICE_POWER, 112, "I", 1000),
    _Field(NPU, Q.DEVICE_POWER, 116, "H", 1000),
    _Field(GPU, Q.DEVICE_POWER, 124, "I", 1000),
    # Averaged like the others. The figures for each core, which follow it, are of one instant.
    _Field(CPU, Q.DEVICE_POWER, 132, "I", 1000),
    _Field(GPU, Q.DEVICE_CLOCK, 174, "H", _PER_HERTZ),
    _Field(NPU, Q.DEVICE_CLOCK, 180, "H", _PER_HERTZ),
    _Field(SOC, Q.DEVICE_MEMORY_CLOCK, 186, "H", _PER_HERTZ),
    _Field(CPU, Q.DEVICE_CLOCK, 190, "16H", _PER_HERTZ),
)
_CORE_ACTIVITY = 62, "16H"
_BUS_BYTES_PER_SECOND, _CORE_BYTES_PER_SECOND = 256e9, 64e9
"""The most that Strix Halo's memory carries, and that one of its cores can draw."""
_RESIDENCIES = {_PROCHOT: 228, _SPL: 232, _FPPT: 236, _SPPT: 240, _HOT_CPU: 244, _HOT_GPU: 248, _HOT_SOC: 252}
_FIRMWARE_BITS = {
    _SPL: (0,),
    _FPPT: (1,),
    _SPPT: (2, 3),
    _HOT_CPU: (4,),
    _HOT_GPU: (5,),
    _HOT_SOC: (6,),
    _PROCHOT: (9, 10),
}
_DRIVER_BITS = {
    _SPL: (4,),
    _FPPT: (5,),
    _SPPT: (6, 7),
    _HOT_GPU: (32,),
    _HOT_CPU: (33,),
    _HOT_SOC: (37,),
    _PROCHOT: (46, 47),
}
_LAYOUTS = {
    (2, 1): _Layout(120, _V2_CENTIPERCENT, status=(108, "I"), bits=_FIRMWARE_BITS),
    (2, 2): _Layout(128, _V2_PERCENT, status=(120, "Q"), bits=_DRIVER_BITS),
    (2, 3): _Layout(152, _V2_PERCENT, status=(120, "Q"), bits=_DRIVER_BITS),
    (2, 4): _Layout(168, _V2_CENTIPERCENT, status=(120, "Q"), bits=_DRIVER_BITS),
    (3, 0): _Layout(264, _V3, _RESIDENCIES),
}


def _filled(data: bytes, offset: int, form: str) -> list[int]:
    """The driver sets the table to all ones before it fills what the chip has."""
    blank = 256 ** struct.calcsize(f"<{form[-1]}") - 1
    return [raw for raw in struct.unpack_from(f"<{form}", data, offset) if raw != blank]


def _dram_may_overflow(data: bytes, values: Mapping[tuple[str, Q], float]) -> bool:
    """Whether the chip is busy enough to pass the 65.5 GB/s that the fields hold. They show no sign of it."""
    if (GPU, Q.DEVICE_BUSY) not in values:
        return True
    accelerators = values[GPU, Q.DEVICE_BUSY] + values.get((NPU, Q.DEVICE_BUSY), 0)
    cores = sum(_filled(data, *_CORE_ACTIVITY)) / 100
    return accelerators * _BUS_BYTES_PER_SECOND + cores * _CORE_BYTES_PER_SECOND >= 2**16 / _PER_BYTE


def parse_gpu_metrics(data: bytes, ranges: RangeCheck) -> GpuMetrics | None:
    """None for a version that is not known. Impossible values are left out, and counted by `ranges`."""
    if len(data) < 4 or not 4 <= int.from_bytes(data[:2], "little") <= len(data):
        raise ValueError("expected a header that gives the table's size")
    version = data[2], data[3]
    if not (layout := _LAYOUTS.get(version)):
        return None
    if len(data) < layout.size:
        raise ValueError(f"expected {layout.size} bytes")
    values: dict[tuple[str, Q], float] = {}
    for part, quantity, offset, form, per_unit, combine in layout.fields:
        raws = _filled(data, offset, form)
        # Every chip leaves some of version 2 blank, so only in version 3 is a blank a fault.
        ranges.rejected += not raws and version >= (3, 0)
        if quantity in (Q.DEVICE_TEMPERATURE, Q.DEVICE_SKIN_TEMPERATURE):
            raws = [raw for raw in raws if raw]  # No such sensor.
        # Some of the Renoir family give whole watts. No running chip draws under a quarter of one.
        in_watts = version == (2, 2) and (part, quantity) == (SOC, Q.DEVICE_POWER) and raws < [250]
        checked = (ranges.check(quantity, raw if in_watts else round(raw / per_unit, 6)) for raw in raws)
        if possible := [value for value in checked if value is not None]:
            values.setdefault((part, quantity), combine(possible))
    if version >= (3, 0) and _dram_may_overflow(data, values):
        values.pop((SOC, Q.DEVICE_DRAM_READ), None)
        values.pop((SOC, Q.DEVICE_DRAM_WRITE), None)
    ticks = {limit: raw for limit, at in layout.residencies.items() for raw in _filled(data, at, "I")}
    engaged = {
        limit: any(status >> bit & 1 for bit in bits)
        for status in (_filled(data, *layout.status) if layout.status else ())
        for limit, bits in layout.bits.items()
    }
    return GpuMetrics(values, ticks, engaged)
