"""The real binding and children, against a synthetic libSystem."""

import ctypes
import re
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB
from latmond.model.readings import UnavailableError, close_sensor
from latmond.sensors.apple.libsystem import PATH_VARIABLE, LibSystem, parse_arguments
from latmond.sensors.apple.memory import NO_MEMORY, available_bytes
from latmond.sensors.helper import ChildLink
from latmond.sensors.host.memory import MemorySizes
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import apple_sensors
from tests.support.needs import program

TESTS = Path(__file__).parents[2]
THERMAL = "com.apple.system.thermalpressurelevel"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("libsystem") / "libsystem.so"
    source = TESTS / "support/apple_libsystem.c"
    subprocess.run([program("cc"), "-shared", "-fPIC", "-Wall", "-o", path, source], check=True)
    return path.read_bytes()


@pytest.fixture
def path(built, tmp_path):
    """A copy for each test, since a loaded library keeps its variables."""
    (tmp_path / "libsystem.so").write_bytes(built)
    return str(tmp_path / "libsystem.so")


@pytest.fixture
def system(path):
    return LibSystem(path)


@pytest.fixture
def variable(path):
    return partial(ctypes.c_int.in_dll, ctypes.CDLL(path))


@pytest.fixture
def through_children(path):
    built = []

    def build(fallback=NO_MEMORY, **env):
        connect = partial(ChildLink, env={PATH_VARIABLE: path} | env, timeout=30)
        built.extend(apple_sensors(SensorOptions(), connect, lambda: fallback))
        return {sensor.name: sensor for sensor in built}

    yield build
    for sensor in built:
        close_sensor(sensor)


def test_every_source_comes_through_the_children(through_children, values):
    sensors, found = through_children(), {}
    for name in ("memory", "swap", "memory_pressure", "thermal", "power_source", "power_mode", "processes"):
        found |= values(sensors[name].read(0))
    assert found == {
        ("MEMORY_TOTAL",): 48 * GIB,
        ("MEMORY_AVAILABLE",): 164_500 * 16384,
        ("MEMORY_ROOM",): 0,
        ("SWAP_TOTAL",): 8 * GIB,
        ("SWAP_USED",): 5 * GIB,
        ("SWAP_IN",): 2**33 * 16384,
        ("SWAP_OUT",): 2**34 * 16384,
        ("MEMORY_PRESSURE_LEVEL",): 2,
        ("THERMAL_PRESSURE_LEVEL",): 2,
        ("DEVICE_THROTTLED", "soc", "thermal"): 0,
        ("ON_BATTERY",): 1,
        ("DEVICE_POWER_MODE", "soc", "high_power"): 1,
        ("DARK_WAKE",): 1,
        ("PAGED_IN",): 2**35 * 16384,
        ("DECOMPRESSED",): 2**36 * 16384,
        ("PROCESSES_UNREADABLE",): 1,
        ("PROCESS_INSTANCES", "serve.py"): 1,
        ("PROCESS_MEMORY", "serve.py", "footprint"): 13 * GIB,
        ("PROCESS_HELD", "serve.py", "footprint"): 13 * GIB,
        ("PROCESS_HELD", "old\ufffd800", "footprint"): GIB,
        ("PROCESS_MEMORY", "serve.py", "npu"): 5 * GIB,
        ("PROCESS_INSTANCES", "old\ufffd800"): 1,
        ("PROCESS_MEMORY", "old\ufffd800", "footprint"): GIB,
    }


def test_a_crash_in_the_library_spares_memory_and_processes(through_children, values):
    sensors = through_children(MemorySizes(48 * GIB, GIB, 0, 0), SYNTHETIC_NOTIFY_CRASHES="1")
    with pytest.raises(OSError, match="ended by signal"):
        sensors["thermal"].read(0)
    assert values(sensors["memory"].read(0))["MEMORY_TOTAL",] == 48 * GIB
    assert sensors["processes"].read(0).uses


def test_a_missing_library_or_sysctl_is_named(system, tmp_path):
    with pytest.raises(UnavailableError, match=r"none\.dylib"):
        LibSystem(str(tmp_path / "none.dylib"))
    with pytest.raises(FileNotFoundError, match="iogpu"):
        system.number("iogpu.wired_limit_mb")
    with pytest.raises(OSError, match="unknown size"):
        system.number("vm.swapusage")


def test_statistics_that_turn_longer_after_a_good_start_are_asked_for_again(system, variable):
    before = system.pages()
    variable("wanted_words").value = 104
    assert system.pages() == before
    variable("wanted_words").value = 100_000  # Retrying with this would overrun the buffer.
    with pytest.raises(OSError, match="-307"):
        system.pages()


def test_usage_has_the_footprint_and_falls_back_to_an_older_flavor(system, variable):
    row = {
        "user_ticks": 48e6,
        "system_ticks": 24e6,
        "resident": 66 << 20,
        "footprint": 13 * GIB,
        "started": 2**40 + 500,
        "exited": 0,
    }
    assert system.usage(500) == row | {"neural": 5 * GIB}
    variable("newest_flavor").value = 5
    assert system.usage(500) == row
    assert system.timebase() == [125, 3]


def test_a_long_process_list_is_whole(system, variable):
    variable("extra_pids").value = 9000
    assert len(set(system.pids())) == 9005


def test_no_token_or_port_leaks_though_reads_fail(system, variable):
    status, levels = variable("notify_status"), []
    for index in range(10_000):
        status.value = 1_000_000 if index % 10 == 5 else 0
        system.pages()
        with suppress(OSError):
            levels.append(system.state(THERMAL))
    assert levels == [2] * 9000
    assert (variable("live_tokens").value, variable("host_references").value) == (1, 1)


def test_arguments_end_before_the_environment(system):
    assert system.arguments(500) == [b"python3", b"serve.py", b"", b"--key"]


WORD = st.binary(max_size=12).map(lambda word: word.replace(b"\0", b""))


@given(WORD.filter(bool), st.lists(WORD), st.integers(0, 8), st.integers(0, 200))
def test_a_command_line_that_is_cut_anywhere_gives_only_whole_arguments(first, rest, padding, cut):
    words = [first, *rest]
    data = len(words).to_bytes(4, "little") + b"/bin/x\0" + bytes(padding) + b"\0".join([*words, b"K=v\0"])
    assert parse_arguments(data) == words
    found = parse_arguments(data[:cut])
    assert found == words[: len(found)]


def test_the_captured_vm_stat_comes_through_as_printed(system, variable):
    capture = TESTS.parents[1] / "shared/captures/apple/vm_stat-m5max.txt"
    if not capture.exists():
        pytest.skip("needs ../shared/captures/apple")
    pattern = r"Pages (?:occupied by )?(?!throttled)(\w+).*: +(\d+)"
    counts = {name: int(count) for name, count in re.findall(pattern, capture.read_text())}
    counts["free"] += counts["speculative"]  # vm_stat takes them out of the kernel's figure.
    for name, count in (counts | {"file": 0}).items():
        variable(f"{name}_pages").value = count
    pages = system.pages()
    assert {name: pages[name] for name in counts} == counts
    assert pages["wired"] * pages["page_bytes"] == 76_261_703_680
    # The capture was shortened, and has no count of file-backed pages.
    assert available_bytes(pages) == (595_057 + 22_135) * 16384


def test_lm_studios_own_node_is_named_by_its_path(system):
    assert system.name(42) == b"LM Studio"
