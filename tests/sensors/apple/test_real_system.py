"""The sensors on a real Mac, against its own programs."""

import os
import re
import subprocess

import pytest

from latmond.core.units import GIB, MIB
from latmond.model.readings import UnavailableError, close_sensor
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors

pytestmark = pytest.mark.mac


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout


@pytest.fixture
def read(values):
    sensors = {sensor.name: sensor for sensor in build_sensors(SensorOptions(top=10_000))}

    def read(name):
        try:
            return values(sensors[name].read(0))
        except UnavailableError as error:
            if output("/usr/sbin/sysctl", "-n", "kern.hv_vmm_present").strip() == "1":
                pytest.skip(f"in this virtual machine, {error}")
            raise

    yield read
    for sensor in sensors.values():
        close_sensor(sensor)


def test_memory_agrees_with_vm_stat(read):
    found, text = read("memory") | read("swap"), output("/usr/bin/vm_stat")
    page = int(re.search(r"page size of (\d+)", text)[1])
    sizes = {name: int(count) * page for name, count in re.findall(r"(.+): +(\d+)\.", text)}
    expected = sizes["Pages free"] + sizes["Pages purgeable"] + sizes["File-backed pages"]
    assert found["MEMORY_TOTAL",] == int(output("/usr/sbin/sysctl", "-n", "hw.memsize"))
    assert found["MEMORY_AVAILABLE",] == pytest.approx(expected, abs=GIB)
    assert found["SWAP_OUT",] == pytest.approx(sizes["Swapouts"], abs=GIB)
    assert read("memory_pressure")["MEMORY_PRESSURE_LEVEL",] in (0, 1, 2)


def test_power_agrees_with_pmset(read):
    assert read("power_source")["ON_BATTERY",] == ("'AC Power'" not in output("/usr/bin/pmset", "-g", "ps"))
    setting = re.search(r"powermode +(\d)", output("/usr/bin/pmset", "-g"))
    mode = ("automatic", "low_power", "high_power")[int(setting[1]) if setting else 0]
    assert read("power_mode") == {("DEVICE_POWER_MODE", "soc", mode): 1}
    assert read("thermal")["THERMAL_PRESSURE_LEVEL",] in range(5)


def test_the_footprint_of_processes(read):
    found = read("processes")
    assert max(value for key, value in found.items() if key[-1] == "footprint") > 20 * MIB
    assert found["PROCESSES_UNREADABLE",] > 0 or os.geteuid() == 0


def test_gpu_memory_and_its_limit(read):
    limit = read("metal")["DEVICE_MEMORY_LIMIT", "gpu0", "unified"]
    assert GIB < limit <= read("memory")["MEMORY_TOTAL",]
    found = read("ioreg")
    if not any(key[0] == "DEVICE_INFO" and key[3].startswith("AGX") for key in found):
        pytest.skip("a virtual GPU need not keep these statistics")
    assert found["DEVICE_MEMORY_USED", "gpu0", "unified"] > 0
    assert found["DEVICE_MEMORY_HEADROOM", "gpu0"] <= limit
