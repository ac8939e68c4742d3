"""How soon a process is named, on synthetic hosts."""

import pytest

from latmond.core.units import GIB
from latmond.sensors.apple.processes import PROCESSES, AppleProcessSensor
from latmond.sensors.host.cpu import CpuTimes
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.table import ProcfsTable
from tests.support.apple_mac import TICKS_PER_SECOND, Mac
from tests.support.procfs import TICKS

BOOTED = 1000


@pytest.fixture
def run(host, sensor, values, monkeypatch):
    """Takes the next sample, after 5 s in which the host used so many cores."""
    processes, real = sensor(host, "processes", top=1), ProcfsTable.pids

    def step(cores):
        step.now += 5
        step.busy += 5 * cores
        host.cpu(step.busy)
        host.write("proc/uptime", f"{BOOTED + step.now} 0\n")
        return values(processes.read(step.now))

    step.now, step.busy, step.scans = -5, 0, []
    monkeypatch.setattr(ProcfsTable, "pids", lambda table: step.scans.append(step.now) or real(table))
    step(0)
    return step


@pytest.mark.parametrize("hidden", [0, 3])
def test_a_new_hog_is_named_in_the_next_sample_with_its_rate(host, run, hidden):
    for _ in range(2):
        run(hidden)
    for pid, name, cores in ((950, "hog", 1), (951, "next", 2)):
        host.process(pid, name, cpu=4 * cores, started=(BOOTED + run.now + 1) * TICKS)
        assert run(hidden + 0.8 * cores)["PROCESS_CPU", name] == pytest.approx(0.8 * cores)


def test_a_process_that_is_older_than_the_sample_has_its_mean_rate(host, run):
    host.process(950, "light", cpu=3, started=(BOOTED + 3) * TICKS)
    assert [run(0.25).get(("PROCESS_CPU", "light")) for _ in range(3)] == [None, None, 0.25]


def test_an_old_process_that_a_scan_missed_has_no_rate_yet(host, run):
    host.process(950, "old", cpu=900)
    found = run(1)
    assert ("PROCESS_INSTANCES", "old") in found
    assert ("PROCESS_CPU", "old") not in found


def test_idleness_and_followed_work_start_no_scan(host, run):
    for n in range(1, 7):
        host.process(701, "ollama", rss=5 * GIB, cpu=60 + 15 * n)
        run(3.2)
    assert run.scans == [0, 15, 30]


def test_a_build_starts_one_early_scan(host, run):
    for n in range(7):
        host.process(2000 + n, "cc1", cpu=4, started=(BOOTED + run.now + 1) * TICKS)
        run(3.9 - 0.4 * (n % 2))
        host.end(2000 + n)
    assert run.scans == [0, 5, 20, 35]


def test_a_mac_names_a_new_hog_too(values):
    mac = Mac()
    mac.times = lambda: CpuTimes(mac.busy, 0, 14)
    mac.busy = 0
    processes = AppleProcessSensor(SensorOptions(), mac.connect(PROCESSES), mac)
    processes.read(0)
    mac.busy, mac.uptime = 10, BOOTED + 5
    mac.process(950, "hog", cpu=10, started=(BOOTED + 1) * TICKS_PER_SECOND)
    assert values(processes.read(5))["PROCESS_CPU", "hog"] == pytest.approx(2)


def test_a_title_that_comes_after_the_imports_is_found(values):
    mac = Mac()
    mac.process(950, "Python", GIB, arguments=["python3", "-c", "spawn()"])
    processes = mac.sensors()["processes"]
    processes.read(0)
    mac.arguments[950] = ["VLLM::EngineCore"]
    assert ("PROCESS_INSTANCES", "VLLM::EngineCore") in values(processes.read(15))


def test_lm_studio_is_known_by_its_link_or_else_its_first_argument(host, sensor, values):
    path = "/home/a/.lmstudio/.internal/utils/node"
    host.process(950, "node", ["node", "-e", "work()"])
    (host.procfs / "950/exe").symlink_to(path)
    host.process(951, "llama-server", ["/home/b/.lmstudio/extensions/llama-server"])
    assert values(sensor(host, "processes").read(0))["PROCESS_INSTANCES", "LM Studio"] == 2


def test_a_small_rocm_user_is_named_at_once_with_its_cpu(halo, sensor, values):
    processes = sensor(halo, "processes", top=0)
    processes.read(0)
    halo.rocm(700, 701, 900, 4242)
    found = values(processes.read(5))
    untimed = {key[1:]: count for key, count in found.items() if key[0] == "PROCESS_UNTIMED"}
    assert untimed == {("ollama", "ROCm"): 2, ("train.py", "ROCm"): 1}
    assert found["PROCESS_CPU", "train.py"] == 0


@pytest.mark.parametrize(("namespace", "count"), [(4026531836, 1), (4026532999, None)])
def test_rocm_users_are_named_only_among_the_hosts_pids(halo, sensor, values, namespace, count):
    halo.end(40)
    (halo.procfs / "self/ns").mkdir()
    (halo.procfs / "self/ns/pid").symlink_to(f"pid:[{namespace}]")
    assert values(sensor(halo, "processes").read(0)).get(("PROCESS_UNTIMED", "ollama", "ROCm")) == count
