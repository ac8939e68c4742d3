"""The real ctypes bindings and children, against a synthetic C library."""

import ctypes
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from latmond.children.supervisor import Child
from latmond.model.readings import UnavailableError
from latmond.sensors.apple import channels, ioreport, smc
from latmond.sensors.apple.frameworks import LIBRARIES, bind
from latmond.sensors.apple.ioreport_child import Reporter
from latmond.sensors.apple.smc_child import Controller
from latmond.sensors.helper import ChildLink
from tests.support import needs
from tests.support.apple_chips import by_device, look

ROOT = Path(__file__).parents[3]
WATTS = {"cpu": 12, "gpu0": 20, "npu0": 2, "dram": 3}
CELSIUS = {"cpu": 71.5, "gpu0": 62}
BINDINGS = pytest.mark.parametrize(
    ("binding", "asked"), [(Reporter, channels.REQUEST), (Controller, smc.REQUEST)], ids=["ioreport", "smc"]
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    compiler = shutil.which("cc") or needs.program("gcc")
    path = tmp_path_factory.mktemp("frameworks") / "frameworks.so"
    source = ROOT / "tests/support/apple_frameworks.c"
    subprocess.run([compiler, "-shared", "-fPIC", "-Wall", "-o", path, source], check=True)
    return str(path)


@pytest.fixture
def paths(library):
    return {"libraries": dict.fromkeys(LIBRARIES, library)}


@pytest.fixture
def faults(tmp_path, monkeypatch):
    monkeypatch.setenv("APPLE_FAULTS", str(tmp_path))
    return tmp_path


@pytest.fixture
def held(library):
    """Retains less releases. None may be left at the end."""
    loaded = ctypes.CDLL(library)
    retains, releases = (ctypes.c_long.in_dll(loaded, name) for name in ("fake_retains", "fake_releases"))
    before = retains.value
    yield lambda: retains.value - releases.value
    assert retains.value > before
    assert retains.value == releases.value


class Redirected(ChildLink):
    """A real child on the synthetic library, whose back-off has always passed."""

    def __init__(self, module, paths):
        super().__init__(module, timeout=20)
        self.child = Child(module, clock=iter(range(0, 10**9, 1000)).__next__)
        self._paths = paths

    def ask(self, request):
        return super().ask(request | self._paths)


@pytest.fixture
def links():
    return {}


@pytest.fixture
def sensors(paths, faults, links):
    def connect(module):
        return links.setdefault(module, Redirected(module, paths))

    with closing(ioreport.IOReportSensor(connect)) as first, closing(smc.SmcSensor(connect)) as second:
        yield {"ioreport": first, "smc": second}


def works(sensor):
    found = look(sensor, 2)
    if sensor.name == "smc":
        return by_device(found, "DEVICE_TEMPERATURE") == CELSIUS
    return by_device(found, "DEVICE_POWER") == pytest.approx(WATTS)


def test_sensors_read_through_their_children(sensors):
    assert all(works(sensor) for sensor in sensors.values())
    found = look(sensors["ioreport"])
    assert by_device(found, "DEVICE_BUSY") == {"gpu0": 0.75, "npu0": 0.4}
    assert by_device(found, "DEVICE_CLOCK") == {"gpu0": 1.3e9}
    assert found["SENSOR_REJECTED", "ioreport"] == 0


def test_rows_are_plain_and_only_those_asked_for(paths, held):
    with closing(Reporter(channels.REQUEST | paths)) as reporter:
        reply = reporter.sample()
    now = reply["absolute_time"]
    seconds = now // 24_000_000
    rows = {row["name"]: row for row in reply["channels"]}
    assert list(rows) == ["CPU Energy", "GPU Energy", "DRAM", "ANE", "GPUPH", "ANE0", "ANE1"]
    assert rows["CPU Energy"]["unit"] == "mJ  "
    assert rows["GPU Energy"] == {
        "group": "Energy Model",
        "name": "GPU Energy",
        "unit": "nJ",
        "value": 20 * 10**9 * seconds,
        "timestamp": now,
    }
    assert rows["GPUPH"]["states"] == [["OFF", now // 4], ["P1", now // 4], ["", now // 2]]
    assert rows["ANE1"] == {"group": "SoC Stats", "name": "ANE1"}
    assert channels.parse_report(reply).asleep == pytest.approx(500)


@BINDINGS
def test_nothing_leaks_over_ten_thousand_samples(paths, held, binding, asked):
    with closing(binding(asked | paths)) as source:
        source.sample()
        settled = held()
        for _ in range(10_000):
            source.sample()
        assert held() == settled > 0


def test_the_library_aborts_on_a_truncated_pointer(library):
    careless = (
        "import ctypes, resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "c = ctypes.CDLL(sys.argv[1]); c.CFRelease(c.IOServiceMatching(b'AppleSMC'))"
    )
    ended = subprocess.run([sys.executable, "-c", careless, library], capture_output=True, check=False)
    assert ended.returncode == -signal.SIGABRT


def test_a_group_that_refuses_costs_only_itself_and_is_tried_again(paths, faults, held):
    (faults / "refuse Energy Model").touch()
    with closing(Reporter(channels.REQUEST | paths)) as reporter:
        assert {row["group"] for row in reporter.sample()["channels"]} == {"PMP", "GPU Stats", "SoC Stats"}
        (faults / "refuse Energy Model").unlink()
        replies = [reporter.sample() for _ in range(60)]
    assert "Energy Model" in {row["group"] for row in replies[-1]["channels"]}


def test_the_clock_table_is_found_on_the_power_managers_child(paths, faults, held):
    (faults / "m6").touch()
    with closing(Reporter(channels.REQUEST | paths)) as reporter:
        assert channels.parse_report(reporter.sample()).gpu_clocks == [900_000_000, 1_500_000_000]


def test_elements_of_another_type_or_size_give_no_timestamp(paths, faults, held):
    (faults / "odd elements").touch()
    with closing(Reporter(channels.REQUEST | paths)) as reporter:
        assert {row["timestamp"] for row in reporter.sample()["channels"] if "value" in row} == {None}


@BINDINGS
def test_a_source_that_stops_answering_is_opened_anew(paths, faults, held, binding, asked):
    with closing(binding(asked | paths)) as source:
        fields = source.sample().keys()
        (faults / "no samples").touch()
        with pytest.raises(OSError, match=r"no samples|how many keys"):
            source.sample()
        assert held() == 0
        (faults / "no samples").unlink()
        assert source.sample().keys() == fields


def test_an_smc_that_will_not_open_says_why(paths, faults, held):
    (faults / "refuse smc").touch()
    with pytest.raises(OSError, match="0xe00002c1"):
        Controller(smc.REQUEST | paths).sample()


def test_a_slow_listing_of_keys_is_spread_over_requests(paths, held):
    with closing(Controller(smc.REQUEST | paths | {"listing_seconds": 0})) as controller:
        *early, last = [controller.sample()["keys"] for _ in range(8)]
    assert early == [None] * 7
    assert [key["name"] for key in last] == ["Te05", "Tg0G", "Tg0H", "Tg0X", "Tp01", "Tp0Z"]
    assert last[-2:] == [
        {"name": "Tp01", "type": "flt ", "data": "00008f42"},
        {"name": "Tp0Z", "type": "flt ", "data": None},
    ]


def test_a_virtual_machine_has_neither_sensor(sensors, faults):
    (faults / "virtual").touch()
    for sensor in sensors.values():
        with pytest.raises(UnavailableError, match="virtual machine"):
            sensor.read(0)


def test_a_missing_library_or_function_is_unavailable(library, tmp_path):
    with pytest.raises(UnavailableError, match=r"gone\.dylib"):
        bind(str(tmp_path / "gone.dylib"), {})
    with pytest.raises(UnavailableError, match="IOReportRenamed"):
        bind(library, {"IOReportRenamed": (None,)})


@pytest.mark.parametrize(("fault", "message"), [("crash", "signal 11"), ("hang", "no answer")])
@pytest.mark.parametrize(("victim", "other"), [(ioreport, smc), (smc, ioreport)], ids=["ioreport", "smc"])
def test_a_crash_or_hang_costs_one_sensor_until_it_recovers(
    sensors, links, faults, monkeypatch, fault, message, victim, other
):
    name = victim.__name__.rpartition(".")[2]
    sensor = sensors.pop(name)
    (bystander,) = sensors.values()
    assert works(sensor)
    assert works(bystander)
    (faults / f"{fault} {name}").touch()
    with monkeypatch.context() as patch:
        if fault == "hang":
            patch.setattr(links[victim.MODULE], "_timeout", 0.2)
        with pytest.raises(OSError, match=message):
            sensor.read(0)
    assert works(bystander)
    (faults / f"{fault} {name}").unlink()
    assert works(sensor)
    assert (links[victim.MODULE].child.starts, links[other.MODULE].child.starts) == (2, 1)


def test_children_load_only_the_standard_library_and_core():
    script = (
        f"import sys; before = set(sys.modules); import {ioreport.MODULE}, {smc.MODULE};"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"latmond"}
    assert "asyncio" not in loaded
