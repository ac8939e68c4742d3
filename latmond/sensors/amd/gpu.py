"""AMD GPUs, and on an APU the rest of the chip, whose figures come in the GPU's table."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from latmond.core.gpus import AMD, AMD_INTEGRATED, Gpu, list_gpus
from latmond.model.devices import CPU, SOC, Device
from latmond.model.readings import MemoryUse, Reading, Sample, UnavailableError
from latmond.model.readings import Quantity as Q
from latmond.sensors.amd.gpu_metrics import GPU, NPU, GpuMetrics, Limit, parse_gpu_metrics
from latmond.sensors.amd.npu import list_npus
from latmond.sensors.amd.rocm import ROCM, rocm_pids
from latmond.sensors.amd.ttm import ttm_limit
from latmond.sensors.files import read_optional
from latmond.sensors.host.autosuspend import SpacedReads
from latmond.sensors.host.memory import ProcfsMemorySensor, is_containers_meminfo
from latmond.sensors.host.pci import Resets, bound_driver, hwmon_folder, is_awake
from latmond.sensors.options import SensorOptions
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.throttling import ThrottledTime
from latmond.sensors.values import readings_of

_Values = dict[tuple[str, Q], float]
_Activity = tuple[GpuMetrics, str | None]
"""A GPU's table and its performance level."""
_FULL_SPEED = ("auto", "high", "profile_peak")
"""At any other performance level, the owner may have lowered the clock on purpose."""


def list_amdgpus(sysfs: Path) -> list[Gpu]:
    return [g for g in list_gpus(sysfs) if g.vendor == AMD and bound_driver(g.folder) in ("amdgpu", None)]


def is_integrated(gpu: Gpu) -> bool:
    if gpu.device in AMD_INTEGRATED:
        return True
    # Only APUs have a northbridge voltage.
    hwmon = hwmon_folder(gpu.folder)
    return hwmon is not None and read_optional(hwmon / "in1_label", bytes.strip) == b"vddnb"


def cpu_hwmon(sysfs: Path) -> Path | None:
    """The folder of the driver that reads an AMD CPU's temperature."""
    folders = sorted(sysfs.glob("class/hwmon/hwmon*"))
    return next((each for each in folders if read_optional(each / "name", bytes.strip) == b"k10temp"), None)


def _parse_level(data: bytes) -> str:
    if not re.fullmatch(rb"[a-z_]{1,32}\s*", data):
        raise ValueError("expected a performance level")
    return data.decode().strip()


def _parse_top_clock(data: bytes) -> float:
    """pp_dpm_sclk, whose lines are like `2: 2900Mhz *`. An APU's last line is its highest clock."""
    levels = [int(each) for each in re.findall(rb"^\d+: +(\d{1,4})M[Hh]z[ *]*$", data, re.MULTILINE)]
    if len(levels) < 2 or levels[-1] <= levels[0]:
        raise ValueError("expected rising clock levels")
    return levels[-1] * 1e6


class GpuMemory:
    def __init__(self, options: SensorOptions, ranges: RangeCheck) -> None:
        self._options, self._ranges = options, ranges
        self._host = ProcfsMemorySensor(options)

    def read(self, gpu: Gpu, integrated: bool) -> Sample:
        """The kernel keeps these counts itself, so reading them wakes nothing."""
        readings: list[Reading] = []
        held, free = [], {}
        for pool in ("vram", "gtt"):
            used = self._ranges.number(gpu.folder / f"mem_info_{pool}_used", Q.DEVICE_MEMORY_USED)
            limit = self._ranges.number(gpu.folder / f"mem_info_{pool}_total", Q.DEVICE_MEMORY_LIMIT)
            if limit and integrated and pool == "gtt" and (cap := ttm_limit(self._options.sysfs)):
                limit = min(limit, max(cap, used or 0))  # Buffers that cannot be swapped out may pass it.
            readings += readings_of(
                {Q.DEVICE_MEMORY_USED: used, Q.DEVICE_MEMORY_LIMIT: limit}, gpu.name, pool
            )
            held += [] if used is None else [used]
            free[pool] = None if used is None or limit is None else max(limit - used, 0)
        headroom = free["vram"]
        if integrated:  # It has the BIOS's carve-out, and what it may borrow of the RAM.
            borrowable = self._within_ram(free["gtt"])
            headroom = None if headroom is None or borrowable is None else headroom + borrowable
        readings += readings_of({Q.DEVICE_MEMORY_HEADROOM: headroom}, gpu.name)
        # Without both pools there is no total, since the return of a missing one would look like a leak.
        uses = (MemoryUse(gpu.name, sum(held), gpu=gpu.name),) if len(held) == 2 else ()
        return Sample(tuple(readings), uses)

    def _within_ram(self, free_gtt: float | None) -> float | None:
        """GTT's limit reserves nothing, so the GPU can borrow no more than the host has available."""
        if is_containers_meminfo(self._options.procfs):
            return None
        available = None
        with suppress(OSError, ValueError):  # The memory sensor reports it.
            available = self._host.sizes().available
        return None if free_gtt is None or available is None else min(free_gtt, available)


class AmdgpuSensor:
    name = "amdgpu"

    def __init__(self, options: SensorOptions) -> None:
        self._options = options
        self._ranges = RangeCheck()
        self._resets = Resets(options.sysfs)
        self._memory = GpuMemory(options, self._ranges)
        self._spaced: dict[str, SpacedReads[_Activity]] = defaultdict(SpacedReads)
        self._throttled: dict[str, ThrottledTime[Limit]] = defaultdict(ThrottledTime)

    def read(self, now: float) -> Sample:
        sysfs = self._options.sysfs
        if not (gpus := list_amdgpus(sysfs)):
            raise UnavailableError(f"no AMD GPU in {sysfs}/class/drm")
        readings: list[Reading] = []
        uses: list[MemoryUse] = []
        for gpu in gpus:
            chip = AMD_INTEGRATED.get(gpu.device, f"{gpu.vendor:04x}:{gpu.device:04x}")
            readings.append(Device(gpu.name, f"Radeon ({chip})", self.name).reading())
            integrated = is_integrated(gpu)
            memory = self._memory.read(gpu, integrated)
            readings += (*self._activity(gpu, integrated, now), *memory.readings)
            readings += readings_of({Q.DEVICE_RESETS: self._resets.count(gpu.folder)}, gpu.name)
            uses += memory.uses
        if (rocm := rocm_pids(sysfs)) is not None:
            count = len(rocm)
            readings += Reading(Q.ROCM_PROCESSES, count), Reading(Q.GPU_UNTIMED_PROCESSES, count, (ROCM,))
        return Sample((*readings, self._ranges.reading(self.name)), tuple(uses))

    def _activity(self, gpu: Gpu, integrated: bool, now: float) -> list[Reading]:
        activity = self._spaced[gpu.address].read(gpu.folder, now, lambda: self._ask(gpu, integrated))
        (values, ticks, engaged), level = activity or (GpuMetrics({}, {}, {}), None)
        seconds = self._throttled[gpu.address].update(now, ticks, engaged)
        names: dict[str, str] = {GPU: gpu.name}
        return [
            *readings_of({Q.DEVICE_AWAKE: is_awake(gpu.folder)}, gpu.name),
            *([Reading(Q.DEVICE_POWER_MODE, 1, (gpu.name, level))] if level else []),
            *(Reading(q, value, (names.get(part, part),)) for (part, q), value in values.items()),
            *(
                Reading(quantity, value, (names.get(part, part), reason))
                for quantity, counters in ((Q.DEVICE_THROTTLED, seconds), (Q.DEVICE_THROTTLE_TICKS, ticks))
                for (part, reason), value in counters.items()
            ),
        ]

    def _ask(self, gpu: Gpu, integrated: bool) -> _Activity:
        """Reads the files that the device itself answers. Reading them wakes it, or keeps it awake."""
        table = self._ranges.read(gpu.folder / "gpu_metrics", lambda d: parse_gpu_metrics(d, self._ranges))
        values = self._gauges(gpu, integrated or table is not None, table.values if table else {})
        level = self._ranges.read(gpu.folder / "power_dpm_force_performance_level", _parse_level)
        # Without the table's limits, a clock that is low for want of power would pass for a fault.
        if table and (table.ticks or table.engaged) and level in _FULL_SPEED:
            top = read_optional(gpu.folder / "pp_dpm_sclk", _parse_top_clock)
            values |= {(GPU, Q.DEVICE_TOP_CLOCK): top} if top else {}
        return (table or GpuMetrics({}, {}, {}))._replace(values=values), level

    def _gauges(self, gpu: Gpu, integrated: bool, decoded: _Values) -> _Values:
        # The table has zeros for an NPU that is disabled or missing.
        has_npu = any(v for (part, _), v in decoded.items() if part == NPU) or list_npus(self._options.sysfs)
        values = {key: value for key, value in decoded.items() if key[0] != NPU or has_npu}
        # The table's unit for this varies with the firmware; the file's does not.
        if (busy := self._ranges.number(gpu.folder / "gpu_busy_percent", Q.DEVICE_BUSY, 100)) is not None:
            values[GPU, Q.DEVICE_BUSY] = busy
        power = SOC if integrated else GPU, Q.DEVICE_POWER
        hwmon = hwmon_folder(gpu.folder)
        # Strix Halo's table has no temperature for its cores.
        cpu = cpu_hwmon(self._options.sysfs) if integrated else None
        for key, folder, name, per_unit in (
            ((GPU, Q.DEVICE_TEMPERATURE), hwmon, "temp1_input", 1e3),
            ((GPU, Q.DEVICE_CLOCK), hwmon, "freq1_input", 1),
            (power, hwmon, "power1_average", 1e6),
            (power, hwmon, "power1_input", 1e6),
            ((CPU, Q.DEVICE_TEMPERATURE), cpu, "temp1_input", 1e3),
        ):
            if folder and key not in values:
                value = self._ranges.number(folder / name, key[1], per_unit)
                values |= {} if value is None else {key: value}
        return values
