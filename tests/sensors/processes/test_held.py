import random
import shutil
from contextlib import suppress

import pytest

from latmond.core.units import GIB, MIB
from latmond.sensors.processes import held
from latmond.sensors.registry import build_sensors
from tests.support.procfs import small_host

LLM = "/system.slice/ollama.service"


def use_of(sample, subject):
    return next(use for use in sample.uses if use.subject == subject)


def test_a_process_holds_its_swap_and_not_its_mapped_model(host, sensor, values):
    host.status(700, anonymous=GIB // 2, mapped=GIB // 2)
    host.status(701, anonymous=GIB, shared=GIB, swap=3 * GIB, mapped=3 * GIB)
    processes = sensor(host, "processes")
    sample = processes.read(0)
    pools = {"anonymous": 1.5 * GIB, "shared": GIB, "swap": 3 * GIB}
    use = use_of(sample, "ollama")
    assert (use.used_bytes, use.process, use.pools, use.cache_bytes) == (5.5 * GIB, "ollama", pools, None)
    shown = {key[2]: size for key, size in values(sample).items() if key[:2] == ("PROCESS_HELD", "ollama")}
    assert shown == pools | {"mapped": 3 * GIB}
    assert [key[2] for key in values(sample) if key[:2] == ("PROCESS_MEMORY", "ollama")] == ["rss"]
    host.process(701, "ollama", rss=22 * GIB, cgroup=LLM)
    host.status(701, anonymous=GIB, shared=GIB, swap=3 * GIB, mapped=20 * GIB)
    sample = processes.read(5)
    assert use_of(sample, "ollama").used_bytes == 5.5 * GIB
    assert values(sample)["PROCESS_MEMORY", "ollama", "rss"] == 23 * GIB
    host.status(701, anonymous=GIB, shared=GIB, swap=4 * GIB, mapped=20 * GIB)
    assert use_of(processes.read(10), "ollama").used_bytes == 6.5 * GIB


def test_a_history_of_rss_is_not_carried_on_as_one_of_what_is_held(host, sensor):
    before = use_of(sensor(host, "processes").read(0), "train.py")
    host.status(900, anonymous=2 * GIB, swap=6 * GIB)
    after = use_of(sensor(host, "processes").read(0), "train.py")
    assert (before.used_bytes, before.owners) == (2 * GIB, {(900, 100)})
    assert after.used_bytes == 8 * GIB
    assert after.owners.isdisjoint(before.owners)


def test_one_that_is_swapped_out_is_followed_and_idle_ones_are_not_read_again(host, sensor, monkeypatch):
    for pid in range(2000, 2050):
        host.process(pid, f"idle{pid}", rss=50 * MIB)
        host.status(pid, anonymous=50 * MIB)
    processes = sensor(host, "processes", top=1)
    processes.read(0)
    host.process(2007, "idle2007", rss=MIB)
    host.status(2007, anonymous=MIB, swap=9 * GIB)
    read, real = set(), held.read_head
    monkeypatch.setattr(held, "read_head", lambda path, limit: read.add(path) or real(path, limit))
    assert [use.subject for use in processes.read(15).uses] == ["idle2007"]
    assert read == {f"{host.procfs}/2007/status"}


def test_one_whose_memory_is_on_the_gpu_is_followed(halo):
    sensors = {each.name: each for each in build_sensors(halo.options(top=1), "linux")}
    on_gpu = max(
        (use for use in sensors["gpu_clients"].read(0).uses if use.process), key=lambda use: use.used_bytes
    )
    assert (on_gpu.subject, set(on_gpu.pools)) == (f"{on_gpu.process} (gpu)", {"gtt", "vram"})
    halo.process(4000, "browser", rss=int(on_gpu.used_bytes))
    assert [use.subject for use in sensors["processes"].read(0).uses] == [on_gpu.process]


def test_a_damaged_status_is_refused_or_gives_sizes(host):
    host.status(900, anonymous=GIB, swap=GIB, untouched=GIB)
    data, chance = (host.procfs / "900/status").read_bytes(), random.Random(1)
    for _ in range(500):
        at = chance.randrange(len(data))
        with suppress(ValueError):
            found = held.parse_status(data[:at] + chance.choice([b"", b"-", b"9" * 15]) + data[at + 1 :])
            assert all(0 <= size <= 2**52 for size in (*found.pools.values(), found.untouched))


@pytest.mark.parametrize(
    ("version", "files", "room"),
    [
        (2, {}, 17),
        (2, {"swap.max": 0}, 10),
        (2, {"swap.max": 0, "high": 8 * GIB}, 2),
        (2, {"swap.max": 0, "high": 8 * GIB, "max": "max"}, 2),
        (2, {"swap.max": 0, "high": 5 * GIB}, 0),
        (2, {"swap.max": 3 * GIB, "swap.current": GIB}, 12),
        (2, {"swap.max": "max", "swap.high": 2 * GIB, "swap.current": GIB}, 11),
        (2, {"swap.max": 99 * GIB, "swap.current": 0}, 17),
        (2, {"swap.max": 0, "max": "max"}, None),
        (1, {}, 17),
        (1, {"swappiness": 0}, 10),
        (1, {"memsw.limit_in_bytes": 16 * GIB, "memsw.usage_in_bytes": 8 * GIB}, 10),
        (1, {"memsw.limit_in_bytes": 16 * GIB, "memsw.usage_in_bytes": 9 * GIB}, 9),
        (1, {"memsw.limit_in_bytes": 20 * GIB, "memsw.usage_in_bytes": 9 * GIB}, 13),
    ],
)
def test_room_is_the_ram_and_swap_that_a_group_may_still_take(tmp_path, sensor, values, version, files, room):
    """The group has 16 GiB, and uses 6 and 2 of file cache. The host has 7 GiB of swap free."""
    host = small_host(tmp_path, version)
    host.memory_files(LLM, files)
    found = values(sensor(host, "processes").read(0))
    assert found.get(("PROCESS_ROOM", "ollama")) == (room and room * GIB)
    assert ("PROCESS_ROOM", "train.py") not in found


@pytest.fixture
def kills(any_host, sensor, values):
    any_host.process(702, "helper", rss=GIB // 2, cgroup=LLM)
    any_host.write("proc/vmstat", "oom_kill 3\n")
    any_host.kills(LLM, 3)
    any_host.kills("/system.slice", 3)
    processes = sensor(any_host, "processes")

    def read(now):
        return {key[1]: n for key, n in values(processes.read(now)).items() if key[0] == "PROCESS_OOM_KILLS"}

    assert read(0) == {"ollama": 0, "helper": 0}
    return read


def count_kill(host):
    host.write("proc/vmstat", "oom_kill 4\n")
    host.kills(LLM, 4)
    host.kills("/system.slice", 4)


@pytest.mark.parametrize("now", [10, 15], ids=["between scans", "at a scan"])
def test_the_victim_is_the_largest_that_ends_as_its_group_counts_a_kill(any_host, kills, now):
    count_kill(any_host)
    assert kills(5) == {"ollama": 0, "helper": 0}
    for pid in (700, 701, 702):
        any_host.end(pid)
    assert kills(now) == kills(60) == {"ollama": 1}


def test_ending_long_after_a_kill_or_in_another_group_is_no_kill(any_host, kills):
    count_kill(any_host)
    any_host.end(900)
    kills(5)
    any_host.end(702)
    assert kills(60) == {"ollama": 0}


def test_the_parent_tells_of_a_kill_in_a_group_that_has_gone(any_host, kills):
    count_kill(any_host)
    for pid in (700, 701, 702):
        any_host.end(pid)
    shutil.rmtree(f"{any_host.sysfs}/fs/cgroup/{'' if any_host.v2 else 'memory'}{LLM}")
    assert kills(5) == ({"ollama": 1} if any_host.v2 else {})
