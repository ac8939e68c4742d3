"""The one list of sensors."""

import sys

from latmond.core.readings import Sensor
from latmond.sensors.amdgpu import AmdgpuSensor
from latmond.sensors.amdxdna import AmdxdnaSensor
from latmond.sensors.apple.system_sensors import apple_sensors
from latmond.sensors.autosuspend import CardSleepSensor
from latmond.sensors.cgroup import Cgroups, CgroupSensor
from latmond.sensors.cpu import CpuSensor, ProcfsCpu, PsutilCpu
from latmond.sensors.daemon import DaemonSensor
from latmond.sensors.gpu_clients import GpuClientsSensor
from latmond.sensors.link import ChildLink, Connect
from latmond.sensors.memory import ProcfsMemorySensor, SwapSensor
from latmond.sensors.options import SensorOptions
from latmond.sensors.power_supply import PowerSupplySensor
from latmond.sensors.pressure import RESOURCES, PressureSensor
from latmond.sensors.process_table import ProcfsTable
from latmond.sensors.processes import ProcessSensor


def build_sensors(
    options: SensorOptions, platform: str = sys.platform, connect: Connect = ChildLink
) -> list[Sensor]:
    """New sensors, each to be read from its own thread, and then given to `close_sensor`."""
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
