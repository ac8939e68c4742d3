"""The private frameworks themselves. A virtual Mac has none of their data, and skips."""

import time
from contextlib import ExitStack, closing

import psutil
import pytest

from latmond.core.units import MIB
from latmond.model.readings import UnavailableError
from latmond.sensors.apple import channels, ioreport
from latmond.sensors.apple.frameworks import LIBRARIES, CoreFoundation, Registry
from latmond.sensors.apple.smc import SmcSensor
from latmond.sensors.helper import ChildLink
from tests.support.apple_chips import by_device, look

pytestmark = pytest.mark.mac


def or_skip(function, *arguments):
    try:
        return function(*arguments)
    except UnavailableError as error:
        # A library or function that cannot be found is our mistake, on any Mac.
        if "cannot use" in str(error):
            raise
        pytest.skip(str(error))


def test_core_foundation_and_the_registry_answer():
    cf = CoreFoundation(LIBRARIES)
    with ExitStack() as owner:
        assert cf.text(cf.string(owner, "5 µJ")) == "5 µJ"
    with Registry(LIBRARIES).service("IOResources", "IOResources") as service:
        assert service


def test_the_gpu_has_a_busy_share_and_power():
    with closing(ioreport.IOReportSensor(ChildLink)) as sensor:
        or_skip(look, sensor)
        for _ in range(2):
            time.sleep(2.5)
            found = look(sensor)
    assert 0 <= found["DEVICE_BUSY", "gpu0"] <= 1
    assert 0 <= found["DEVICE_POWER", "gpu0"] < 400
    assert 0 < found.get(("DEVICE_POWER", "cpu"), 1) < 400  # macOS 27 can freeze it.
    assert found["SENSOR_REJECTED", "ioreport"] == 0


def test_clocks_stamps_and_states_are_as_documented():
    with closing(ChildLink(ioreport.MODULE)) as link:
        report = channels.parse_report(or_skip(link.ask, channels.REQUEST))
    assert report.awake == pytest.approx(time.clock_gettime(time.CLOCK_UPTIME_RAW), abs=5)
    assert all(energy.published for energy in report.rails["gpu0"].values())
    assert 1e8 < min(filter(None, report.gpu_clocks)) < max(report.gpu_clocks) < 4e9
    assert report.neural_clusters
    assert all({"ACT", "INACT"} == dict(states).keys() for states in report.neural_clusters.values())


def test_the_ioreport_child_does_not_grow():
    with closing(ChildLink(ioreport.MODULE)) as link:
        sizes = []
        for _ in range(2):
            for _ in range(500):
                or_skip(link.ask, channels.REQUEST)
            sizes.append(psutil.Process(link.child.pid).memory_info().rss)
    assert sizes[1] - sizes[0] < 2 * MIB


def test_the_cpu_has_a_temperature():
    with closing(SmcSensor(ChildLink)) as sensor:
        heat = by_device(or_skip(look, sensor, 10), "DEVICE_TEMPERATURE")
    assert 10 < heat["cpu"] < 125
