"""The Mac's sensors, and which of them share a child."""

from collections.abc import Callable

from latmond.model.readings import Sensor
from latmond.sensors.apple import memory
from latmond.sensors.apple.ioreg import IOREG, IoregSensor
from latmond.sensors.apple.ioreport import IOReportSensor
from latmond.sensors.apple.metal import METAL, MetalSensor
from latmond.sensors.apple.power import PowerModeSensor, PowerSourceSensor, ThermalSensor
from latmond.sensors.apple.processes import PROCESSES, AppleProcessSensor
from latmond.sensors.apple.smc import SmcSensor
from latmond.sensors.apple.system import SYSTEM, SharedLink
from latmond.sensors.helper import Connect
from latmond.sensors.host.memory import MemorySizes
from latmond.sensors.options import SensorOptions


def apple_sensors(
    options: SensorOptions, connect: Connect, fallback: Callable[[], MemorySizes] = memory.psutil_memory
) -> list[Sensor]:
    """Every input but `fallback` comes through `connect`, so that a capture can record it."""
    # Reading a command line can wait on the process that owns it, so processes have a child apart.
    system, processes = SharedLink(connect(SYSTEM)), SharedLink(connect(PROCESSES))
    metal = MetalSensor(system, connect(METAL))
    return [
        memory.AppleMemorySensor(system, fallback),
        memory.AppleSwapSensor(system),
        memory.MemoryPressureSensor(system),
        ThermalSensor(system),
        PowerSourceSensor(system),
        PowerModeSensor(system),
        AppleProcessSensor(options, processes),
        metal,
        IoregSensor(options, connect(IOREG), system, processes, metal),
        IOReportSensor(connect),
        SmcSensor(connect),
    ]
