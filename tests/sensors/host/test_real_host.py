"""One contract for Linux and for macOS, against this host and real child processes."""

import math
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from latmond.core.units import MIB
from latmond.model.readings import UnavailableError, close_sensor
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors

CHILD = """
import sys, time
held = []
for line in sys.stdin:
    held.append(b"x" * 32 * 2**20)
    until = time.process_time() + 0.1
    while time.process_time() < until:
        pass
    print(flush=True)
"""
NEEDS_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="needs a real /proc")


@pytest.fixture
def build():
    built = []

    def build(**options):
        sensors = build_sensors(SensorOptions(**options))
        built.extend(sensors)
        return {sensor.name: sensor for sensor in sensors}

    yield build
    for sensor in built:
        close_sensor(sensor)


@pytest.fixture
def start():
    """Starts Python children that grow and burn CPU when told to, and end with their input."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        yield lambda *words: stack.enter_context(subprocess.Popen([sys.executable, "-S", *words], **pipes))


def work(child):
    child.stdin.write(b"\n")
    assert child.stdout.readline() == b"\n"


def test_every_sensor_reads_this_host(build, values):
    found = {}
    for sensor in build().values():
        with suppress(UnavailableError):
            sensor.read(0)
            found |= values(sensor.read(1))
    assert all(math.isfinite(value) and value >= 0 for value in found.values())
    assert found["MEMORY_TOTAL",] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert found["CPU_CORES",] == os.cpu_count()
    assert found["DAEMON_MEMORY",] == pytest.approx(psutil.Process().memory_info().rss, rel=0.2)
    assert found["DAEMON_CPU",] == pytest.approx(sum(os.times()[:2]), abs=0.2)
    assert found["DAEMON_OPEN_FILES",] >= 3
    assert found["DAEMON_THREADS",] >= 1


def test_children_are_followed_by_their_script_until_they_end(build, start, values, tmp_path):
    name = f"leaky_{os.getpid()}_with_a_long_name.py"
    (tmp_path / name).write_text(CHILD)
    first, second = (start(tmp_path / name, "--token", "secret") for _ in range(2))
    work(first)
    work(second)
    processes = build(top=0, names=(name,))["processes"]
    sample = processes.read(0)
    before = values(sample)
    assert before["PROCESS_INSTANCES", name] == 2
    assert len(sample.uses[0].owners) == 2

    work(first)
    after = values(processes.read(0.5))
    memory = ("PROCESS_MEMORY", name, "rss" if sys.platform == "linux" else "footprint")
    assert after[memory] - before[memory] == pytest.approx(32 * MIB, rel=0.25)
    held = ("PROCESS_HELD", name, "anonymous" if sys.platform == "linux" else "footprint")
    assert after[held] - before[held] == pytest.approx(32 * MIB, rel=0.25)
    assert 0.15 < after["PROCESS_CPU", name] < 2

    first.kill()
    first.wait()
    assert values(processes.read(1))["PROCESS_INSTANCES", name] == 1
    second.kill()
    second.wait()
    assert not [reading for reading in processes.read(2).readings if name in reading.labels]


@NEEDS_LINUX
def test_undecodable_names_are_read_and_a_zombie_is_not(build, start, values):
    stem = f"x) {os.getpid()}"
    rename = f"open('/proc/self/comm', 'wb', 0).write(b'{stem}\\n\\xff')"
    child = start("-c", rename + CHILD)
    work(child)
    processes = build(top=0, names=(f"{stem} *",))["processes"]
    assert values(processes.read(0))["PROCESS_INSTANCES", f"{stem} \ufffd"] == 1
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert not processes.read(1).readings
