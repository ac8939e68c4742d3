import shutil

import pytest

from latmond.core.units import GIB, MIB
from latmond.model.readings import UnavailableError
from tests.support.procfs import Host

OWN = "/system.slice/latmond.service"
LLM = "/system.slice/ollama.service"
LIMITS = {
    ("CGROUP_MEMORY_LIMIT",): GIB,
    ("CGROUP_MEMORY_USED",): 200 * MIB,
    ("CGROUP_CPU_LIMIT",): 2,
    ("CGROUP_CPU_THROTTLED",): 0.5,
}


def test_own_limits_leave_out_file_cache(any_host, sensor, values):
    assert values(sensor(any_host, "cgroup").read(0)) == LIMITS


def test_no_limit_means_no_readings(any_host, sensor):
    any_host.cgroup(OWN, used=GIB)
    assert sensor(any_host, "cgroup").read(0).readings == ()


def test_the_ancestor_with_least_room_binds_though_its_limit_is_higher(any_host, sensor, values):
    any_host.cgroup("/system.slice", limit=8 * GIB, used=8 * GIB - MIB, cores=1.5, throttled=7)
    assert list(values(sensor(any_host, "cgroup").read(0)).values()) == [8 * GIB, 8 * GIB - MIB, 1.5, 7]


def test_a_hybrid_host_may_have_one_controller_in_each_version(tmp_path, sensor, values):
    host = Host(tmp_path, 1)
    host.cgroup(OWN, limit=GIB, used=200 * MIB)
    host.write("sys/fs/cgroup/unified/job/cpu.max", "200000 100000\n")
    host.write("sys/fs/cgroup/unified/job/cpu.stat", "throttled_usec 500000\n")
    host.write("proc/self/cgroup", f"4:memory:{OWN}\n0::/job\n")
    assert values(sensor(host, "cgroup").read(0)) == LIMITS


@pytest.mark.parametrize(("own", "outside"), [("/docker/abc", "/user.slice"), ("/", "/../user.slice")])
def test_a_container_sees_its_limits_at_the_mount_and_they_bind_no_outsider(
    any_host, sensor, values, own, outside
):
    any_host.cgroup("/", limit=GIB, used=200 * MIB, cores=2, throttled=0.5)
    any_host.memory(swap_total=0, swap_used=0)
    any_host.join("self", own)
    any_host.process(10, "inside", cgroup=own)
    any_host.process(11, "outside", cgroup=outside)
    assert values(sensor(any_host, "cgroup").read(0)) == LIMITS
    uses = sensor(any_host, "processes", top=0, names=("*side",)).read(0).uses
    assert {use.subject: use.room_bytes for use in uses} == {"inside": 824 * MIB, "outside": None}


@pytest.mark.parametrize("folder", ["proc/self", "sys/fs"])
def test_a_host_without_cgroups_is_no_fault(any_host, sensor, folder):
    shutil.rmtree(any_host.root / folder)
    with pytest.raises(UnavailableError, match="cgroup"):
        sensor(any_host, "cgroup").read(0)


def test_a_name_gets_the_worst_of_its_members_and_their_ancestors(any_host, sensor, values):
    any_host.cgroup("/jobs", limit=4 * GIB, used=3 * GIB, cores=1)
    any_host.cgroup("/jobs/a")
    any_host.process(702, "ollama", cgroup="/jobs/a")
    processes = sensor(any_host, "processes")
    assert ("PROCESS_THROTTLED", "ollama") not in values(processes.read(0))
    any_host.cgroup(LLM, limit=16 * GIB, used=6 * GIB, cores=3, throttled=5)
    any_host.cgroup("/jobs", limit=4 * GIB, used=3 * GIB, cores=1, throttled=2)
    sample = processes.read(5)
    throttled = {key[1]: value for key, value in values(sample).items() if key[0] == "PROCESS_THROTTLED"}
    assert throttled == {"ollama": 0.4}
    assert {use.subject: use.room_bytes for use in sample.uses if use.room_bytes} == {
        "ollama": (1 + 7) * GIB
    }  # With swap.


@pytest.mark.parametrize(("periods", "share"), [(1, 0.02), (51, 1)])
def test_throttling_on_many_cpus_lasts_no_longer_than_its_periods(any_host, sensor, values, periods, share):
    any_host.cgroup(LLM, cores=3)
    processes = sensor(any_host, "processes")
    processes.read(0)
    any_host.cgroup(LLM, cores=3, throttled=9, throttled_periods=periods)
    assert values(processes.read(5))["PROCESS_THROTTLED", "ollama"] == pytest.approx(share)


def test_a_moved_process_has_its_new_room_after_the_next_scan(host, sensor):
    processes = sensor(host, "processes", top=0, names=("train.py",))
    assert processes.read(0).uses[0].room_bytes is None
    host.join(900, LLM)
    assert processes.read(15).uses[0].room_bytes == (10 + 7) * GIB  # With swap.
