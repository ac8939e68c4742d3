"""The one list of sensors."""

import sys
from collections.abc import Collection

from latmond.model.readings import Sensor
from latmond.sensors.amd.clients import GpuClientsSensor
from latmond.sensors.amd.gpu import AmdgpuSensor
from latmond.sensors.amd.npu import AmdxdnaSensor
from latmond.sensors.apple.system_sensors import apple_sensors
from latmond.sensors.helper import ChildLink, Connect
from latmond.sensors.host.autosuspend import CardSleepSensor
from latmond.sensors.host.cgroup import Cgroups, CgroupSensor
from latmond.sensors.host.cpu import CpuSensor, ProcfsCpu, PsutilCpu
from latmond.sensors.host.memory import ProcfsMemorySensor, SwapSensor
from latmond.sensors.host.own_process import DaemonSensor
from latmond.sensors.host.power_supply import PowerSupplySensor
from latmond.sensors.host.pressure import RESOURCES, PressureSensor
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.sensor import ProcessSensor
from latmond.sensors.processes.table import ProcfsTable

MEMORY_SENSORS = ("memory", "cgroup", "amdgpu", "metal", "ioreg")
"""The sensors that tell how much memory the host and its GPUs have, and how much of it is free."""
POWER_SENSORS = ("amdgpu", "ioreport", "smc")
"""The sensors that tell a device's power or energy."""


def build_sensors(
    options: SensorOptions,
    platform: str = sys.platform,
    connect: Connect = ChildLink,
    only: Collection[str] | None = None,
) -> list[Sensor]:
    """New sensors, each to be read from its own thread, and then given to `close_sensor`."""
    return [each for each in _all_sensors(options, platform, connect) if only is None or each.name in only]


def _all_sensors(options: SensorOptions, platform: str, connect: Connect) -> list[Sensor]:
    # psutil takes its /proc from a process-wide variable, so whatever follows `options.procfs` is read
    # without it.
    if platform == "linux":
        return [
            ProcfsMemorySensor(options),
            SwapSensor(options),
            CpuSensor(ProcfsCpu(options)),
            *(PressureSensor(options, resource) for resource in RESOURCES),
            CgroupSensor(options),
            ProcessSensor(options, ProcfsTable(options), Cgroups(options)),
            AmdgpuSensor(options),
            AmdxdnaSensor(options),
            GpuClientsSensor(options),
            CardSleepSensor(options),
            PowerSupplySensor(options),
            DaemonSensor(),
        ]
    return [*apple_sensors(options, connect), CpuSensor(PsutilCpu()), DaemonSensor()]
