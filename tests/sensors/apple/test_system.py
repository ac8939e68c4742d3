"""A synthetic Mac's memory, heat, power and processes, alone and through the engine."""

from types import SimpleNamespace

import psutil
import pytest

from latmond.core.units import GIB, MIB
from latmond.export.metrics.prometheus import encode
from latmond.model.readings import close_sensor
from latmond.sensors.apple.ioreg import IOREG
from latmond.sensors.apple.memory import psutil_memory
from latmond.sensors.apple.metal import METAL
from latmond.sensors.apple.processes import PROCESSES
from latmond.sensors.apple.system import SYSTEM
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors
from tests.support.apple_mac import ON_BATTERY, ON_MAINS, Mac, step
from tests.support.engine import EngineHarness


@pytest.fixture
def mac():
    return Mac()


def engine(sensors, *names):
    """A call is one sample of these sensors, or of all."""
    sensors = {name: sensors[name] for name in names or sensors}
    bench = EngineHarness(sensors=tuple(sensors))
    return lambda: step(bench, sensors)


def leaks(snapshot):
    return {view.subject for view in snapshot.leaks if view.verdict.leaking}


def down(snapshot):
    return {view.name for view in snapshot.sensors if view.error}


def refuse():
    raise RuntimeError("host_statistics64(HOST_VM_INFO64) syscall failed: (ipc/mig) array not large enough")


def test_a_whole_mac_through_the_engine(mac):
    sensors = {each.name: each for each in build_sensors(SensorOptions(), "darwin", mac.connect)}
    bench = EngineHarness(sensors=tuple(sensors))
    for _ in range(3):
        snapshot = step(bench, sensors)
    assert not down(snapshot)
    assert {view.name for view in snapshot.sensors} == set(sensors)
    subjects = sorted(view.subject for view in snapshot.leaks)
    assert subjects == ["gpu0", "host", "ollama", "serve.py", "serve.py (npu)"]
    lines = encode(snapshot).decode().splitlines()
    assert 'latmond_device_busy_ratio{device="gpu0"} 0.75' in lines
    assert 'latmond_process_engine_seconds_total{device="gpu0",process="serve.py"} 4.0' in lines
    # The engine would let one sensor's reading hide another's.
    now = bench.time.now + 5
    keys = [(q, labels) for sensor in sensors.values() for q, _, labels in sensor.read(now).readings]
    assert len(keys) == len(set(keys))
    for sensor in sensors.values():
        close_sensor(sensor)
    assert not mac.running


@pytest.mark.parametrize(
    ("source", "lost"),
    [
        ("pages", {"swap"}),
        ("memory_size", set()),
        ("wired_limit", set()),
        ("memory_pressure", {"memory_pressure"}),
        ("power_source", {"power_source"}),
        ("high_power", {"power_mode"}),
        (PROCESSES, {"processes"}),
        (IOREG, {"ioreg"}),
        (METAL, {"metal"}),
        (SYSTEM, {"memory", "swap", "memory_pressure", "thermal", "power_source", "power_mode"}),
    ],
)
def test_a_source_that_fails_costs_only_its_own_sensors(mac, source, lost):
    mac.failing[source] = OSError("broken")
    assert down(engine(mac.sensors())()) == lost


def test_memory_survives_psutil_raising_and_the_other_way_round(mac, monkeypatch, values):
    monkeypatch.setattr(psutil, "virtual_memory", refuse)
    monkeypatch.setattr(psutil, "swap_memory", refuse)
    memory = mac.sensors(psutil_memory)["memory"]
    first = memory.read(0)
    assert (values(first)["MEMORY_AVAILABLE",], first.uses[0].used_bytes) == (20 * GIB, 29 * GIB)

    mac.failing["pages"] = OSError("host_statistics64 returned -307")
    assert set(values(memory.read(5))) == {("MEMORY_TOTAL",), ("SWAP_TOTAL",), ("SWAP_USED",)}

    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=48 * GIB, available=9 * GIB))
    last = memory.read(10)
    assert values(last)["MEMORY_AVAILABLE",] == 9 * GIB
    assert last.uses[0].owners.isdisjoint(first.uses[0].owners)


def test_statistics_that_fail_after_a_good_start_are_counted_and_retried(mac):
    sample = engine(mac.sensors())
    sample()
    mac.failing["pages"] = OSError("host_statistics64 returned -307")
    assert down(sample()) == {"swap"}
    mac.failing.clear()
    snapshot = sample()
    assert not down(snapshot)
    assert {view.name: view.failures for view in snapshot.sensors if view.failures} == {"swap": 1}


@pytest.mark.parametrize(
    ("source", "raw", "sensor", "expected"),
    [
        ("memory_pressure", 1, "memory_pressure", {("MEMORY_PRESSURE_LEVEL",): 0}),
        ("memory_pressure", 2, "memory_pressure", {("MEMORY_PRESSURE_LEVEL",): 1}),
        ("power_source", ON_BATTERY, "power_source", {("ON_BATTERY",): 1}),
        ("power_source", ON_MAINS, "power_source", {("ON_BATTERY",): 0}),
        ("power_source", ON_MAINS | 1 << 22, "power_source", {("ON_BATTERY",): 0, ("HAS_BATTERY",): 1}),
        ("power_source", 0, "power_source", {("ON_BATTERY",): 0}),
        ("low_power", 0, "power_mode", {("DEVICE_POWER_MODE", "soc", "automatic"): 1}),
        ("low_power", 1, "power_mode", {("DEVICE_POWER_MODE", "soc", "low_power"): 1}),
    ],
)
def test_levels_and_modes(mac, values, source, raw, sensor, expected):
    mac.system[source] = raw
    mac.failing["dark_wake"] = OSError("vm.darkwake_mode")
    assert values(mac.sensors()[sensor].read(0)) == expected


@pytest.mark.parametrize("name", ["memory_pressure", "thermal"])
def test_an_unknown_level_is_no_reading(mac, name):
    mac.system |= {"memory_pressure": 3, "thermal_pressure": 30}
    with pytest.raises(ValueError, match="unknown"):
        mac.sensors()[name].read(0)


def test_a_hot_mac_whose_level_cannot_be_read_is_not_nominal(mac, values):
    thermal = mac.sensors()["thermal"]

    def read(now, level):
        mac.system["thermal_pressure"] = level
        return list(values(thermal.read(now)).values())

    assert [read(0, 0), read(5, 1), read(10, 2), read(15, 3)] == [[0, 0], [1, 0], [2, 5], [3, 10]]
    mac.failing["thermal_pressure"] = OSError("notify_get_state returned 1000000")
    with pytest.raises(OSError, match="notify_get_state"):
        thermal.read(20)
    mac.failing.clear()
    assert [read(500, 2), read(505, 2)] == [[2, 10], [2, 15]]


def test_ticks_are_scaled_and_a_reused_pid_starts_afresh(mac, values):
    processes = mac.sensors()["processes"]
    processes.read(0)
    mac.process(900, "ollama", cpu=11)
    before = processes.read(5)
    assert values(before)["PROCESS_CPU", "ollama"] == pytest.approx(2)
    mac.process(900, "ollama", cpu=500, started=2000)
    after = processes.read(10)
    assert ("PROCESS_CPU", "ollama") not in values(after)
    assert after.uses[0].owners.isdisjoint(before.uses[0].owners)


def test_another_users_process_is_counted_but_not_measured(mac, values):
    found = values(mac.sensors(names=("WindowServer",))["processes"].read(0))
    assert [key for key in found if "WindowServer" in key] == [("PROCESS_INSTANCES", "WindowServer")]
    assert found["PROCESSES_UNREADABLE",] == 1


def test_a_scan_is_one_request_and_command_lines_are_read_once(mac, values):
    for pid in range(1000, 1500):
        mac.process(pid, "zsh", arguments=["zsh", "job.sh"])
        mac.process(pid + 500, "com.example.helper.with.a.long.name")
    processes = mac.sensors()["processes"]
    for now in (0, 5, 20):
        found = values(processes.read(now))
    assert mac.asked == {"usage": 3, "arguments": 1}
    assert found["PROCESS_INSTANCES", "job.sh"] == 500
    assert found["PROCESS_INSTANCES", "com.example.helper.with.a.long.name"] == 500


def test_growth_that_rss_would_miss_is_a_leak_in_each_pool(mac):
    sample = engine(mac.sensors(), "memory", "processes", "metal", "ioreg")
    for index in range(200):
        mac.process(910, "indexer", 66 * MIB + index * 8 * MIB)
        mac.process(911, "dictation", 80 * MIB, neural=GIB + index * 2 * MIB)
        mac.statistics["Alloc system memory"] = 18 * GIB + index * 8 * MIB
        snapshot = sample()
    assert leaks(snapshot) == {"indexer", "dictation (npu)", "gpu0"}


def test_a_mapped_model_shows_beside_the_footprint_and_is_no_leak(mac, values):
    mac.process(910, "llama-server", GIB)
    mac.processes[910]["resident"] = 41 * GIB
    mac.processes[900]["resident"] = GIB
    sample = mac.sensors()["processes"].read(0)
    mapped = {key[1]: size for key, size in values(sample).items() if key[-1] == "mapped"}
    assert mapped == {"llama-server": 40 * GIB}
    assert [use.used_bytes for use in sample.uses if use.subject == "llama-server"] == [GIB]


def serve(mac, footprints):
    """Whether an MLX server with these footprints, in MB, is said to leak at each sample."""
    sample, verdicts = engine(mac.sensors(), "memory", "processes"), []
    for size in footprints:
        mac.process(910, "asr", size * 10**6)
        mac.set_available(42 * GIB - size * 10**6)
        verdicts.append("asr" in leaks(sample()))
    return verdicts


LOADED = [87] * 20 + [6978] * 6 + [7465] * 200


def test_loading_a_model_and_its_plateau_are_no_leak(mac):
    assert not any(serve(mac, LOADED + [7465] * 400))


@pytest.mark.parametrize("samples_apart", [2, 12, 36])
def test_a_cache_that_grows_with_each_new_shape_is_reported_in_time_and_clears(mac, samples_apart):
    steps = [size for size in range(8452, 38_000, 987) for _ in range(samples_apart)]
    verdicts = serve(mac, LOADED + steps + steps[-1:] * (400 + len(steps)))[len(LOADED) :]
    assert steps[verdicts.index(True)] < 30_000
    assert not verdicts[-1]


def test_a_burst_of_new_shapes_and_a_new_plateau_leave_no_alarm(mac):
    steps = [size for size in range(8452, 15_400, 987) for _ in range(2)]
    assert not any(serve(mac, LOADED + steps + [15_360] * 400))
