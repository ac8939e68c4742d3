"""GPU and NPU use by process, on a synthetic Strix Halo."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB, MIB
from latmond.sensors.amd.clients import GpuClientsSensor
from latmond.sensors.amd.fdinfo import parse_fdinfo
from latmond.sensors.registry import build_sensors
from tests.support.strix_halo import GPU, HWMON, K10TEMP, NPU

UNOWNED = ("DEVICE_MEMORY_UNOWNED", "gpu0", "gtt")
FDINFO = b"drm-driver:\tamdgpu\ndrm-client-id:\t1\ndrm-pdev:\t0000:c1:00.0\ndrm-memory-gtt: \t8 KiB\n"


def clients(host, **options):
    """Its clock stands still, so every sample ends a sweep."""
    return GpuClientsSensor(host.options(**options), lambda: 0.0)


def subjects(sample):
    return {use.subject: use.used_bytes for use in sample.uses}


def test_a_shared_client_counts_once_and_stays_with_its_owner(halo, values):
    sensor = clients(halo)
    before = sensor.read(0)
    halo.process(950, "child", rss=9 * GIB)
    for pid in (701, 950):
        halo.gpu_client(pid, 17, fd=9, gtt=24 * GIB, vram=6 * MIB, seconds=42.5)
    assert sensor.read(5) == before
    assert subjects(before) == {
        "ollama (gpu)": 24 * GIB + 6 * MIB,
        "flm (npu)": GIB + 64 * MIB,
        "gpu0 (unowned)": GIB,
    }


def test_engine_time_survives_a_clients_end_a_dip_and_a_failed_read(halo, values):
    sensor, seen = clients(halo), []
    halo.gpu_client(700, 18, gtt=MIB, seconds=1)
    for change in (
        lambda: None,
        lambda: halo.gpu_client(701, 17, seconds=40),
        lambda: halo.write("proc/701/fdinfo/5", ""),
        lambda: halo.gpu_client(701, 17, seconds=44.5),
        lambda: halo.end(701),
    ):
        change()
        seen.append(values(sensor.read(len(seen)))["PROCESS_ENGINE", "ollama", "gpu0"])
    assert seen == [43.5, 43.5, 43.5, 45.5, 45.5]


def test_gtt_that_outlives_its_process_is_unowned(halo, values):
    sensor = clients(halo)
    sensor.read(0)
    halo.end(701)
    found = values(sensor.read(5))
    assert found[UNOWNED] == 25 * GIB
    assert not [key for key in found if "ollama" in key]


@pytest.mark.parametrize("hidden", [False, True], ids=["refused", "hidden"])
def test_unowned_gtt_is_no_leak_subject_unless_every_process_is_read(halo, values, monkeypatch, hidden):
    real = os.listdir

    def refuse(path):
        if str(path).endswith("701/fdinfo"):
            raise PermissionError
        return real(path)

    monkeypatch.setattr(os, "listdir", refuse)
    for pid in (40, 701) if hidden else ():
        halo.end(pid)
    sample = clients(halo).read(0)
    assert (values(sample)[UNOWNED], values(sample)["PROCESSES_UNREADABLE",]) == (
        25 * GIB,
        0 if hidden else 1,
    )
    assert list(subjects(sample)) == ["flm (npu)"]


def test_a_client_is_found_without_the_right_to_read_links(halo):
    (halo.procfs / "701/fd/5").unlink()
    assert "ollama (gpu)" in subjects(clients(halo).read(0))


def test_the_search_is_bounded_resumes_and_tries_a_new_server_first(halo, values, monkeypatch):
    for pid in range(1000, 1100):
        halo.process(pid, "idle")
        halo.descriptor(pid, 3, "socket:[1]")
    halo.gpu_metrics(gfx_activity=0)
    spent, real = [0.0], os.open

    def slow(*arguments):
        spent[0] += 0.0004
        return real(*arguments)

    monkeypatch.setattr(os, "open", slow)
    sensor = GpuClientsSensor(halo.options(), lambda: spent[0])
    assert UNOWNED not in values(sensor.read(0))
    assert spent[0] <= 0.005 + 4 * 0.0004  # One read identifies the NPU, and three give the GPU's load.
    halo.process(2000, "llama-server")
    sensor.read(5)
    halo.gpu_client(2000, 99, gtt=GIB)
    sample = sensor.read(10)
    assert "llama-server (gpu)" in subjects(sample)
    assert UNOWNED not in values(sample)
    assert [values(sensor.read(15 + now)) for now in range(20)][-1][UNOWNED] == 0


def test_unowned_gpu_load_finds_an_old_process_at_once_and_then_backs_off(halo, values, monkeypatch):
    for pid in range(1000, 1100):
        halo.process(pid, f"app{pid}", cpu=1)
        halo.descriptor(pid, 3, "socket:[1]")
    halo.gpu_metrics(gfx_activity=0)
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda *arguments: opened.append(0) or real(*arguments))
    sensor, times = GpuClientsSensor(halo.options(), lambda: len(opened) * 0.0004), iter(range(0, 999, 5))
    while sensor.searching:
        sensor.read(next(times))
    halo.process(1050, "game", cpu=2)
    halo.gpu_client(1050, 99, seconds=4)
    assert ("PROCESS_ENGINE", "game", "gpu0") not in values(sensor.read(next(times)))
    halo.gpu_metrics(gfx_activity=90)
    assert ("PROCESS_ENGINE", "game", "gpu0") in values(sensor.read(next(times)))
    before = len(opened)
    for _ in range(3):
        sensor.read(next(times))
    assert len(opened) - before < 100


def test_video_and_copy_engines_are_not_counted():
    others = b"".join(b"drm-engine-%b:\t7000000000 ns\n" % each for each in (b"dec", b"enc", b"jpeg", b"dma"))
    own = b"drm-engine-gfx:\t1000000000 ns\ndrm-engine-compute:\t2000000000 ns\n"
    assert [parse_fdinfo(FDINFO + others + more).engine_seconds for more in (b"", own)] == [None, 3]


@pytest.mark.parametrize(
    ("level", "top"), [("auto", 2.9e9), ("high", 2.9e9), ("low", None), ("manual", None)]
)
def test_a_clock_that_the_owner_has_lowered_has_no_top(halo, sensor, values, level, top):
    halo.files(GPU, power_dpm_force_performance_level=level)
    assert values(sensor(halo, "amdgpu").read(0)).get(("DEVICE_TOP_CLOCK", "gpu0")) == top


def test_names_are_bounded_but_the_rest_still_own_their_memory(halo, values):
    for pid in range(1000, 1008):
        halo.process(pid, f"app{pid}")
        halo.gpu_client(pid, pid, gtt=64 * MIB)
    sample = clients(halo, top=1, names=("app1003",)).read(0)
    assert subjects(sample).keys() == {"ollama (gpu)", "app1003 (gpu)", "flm (npu)", "gpu0 (unowned)"}
    assert values(sample)[UNOWNED] == 512 * MIB


def test_no_process_name_takes_another_subject(halo):
    for pid, name in enumerate(("ollama (gpu)", "gpu0 (unowned)", "gpu0"), 1000):
        halo.process(pid, name)
    sensors = build_sensors(halo.options(), "linux")
    sensors = [clients(halo) if each.name == "gpu_clients" else each for each in sensors]
    sensors = [each for each in sensors if each.name not in ("daemon", "power", "card_sleep")]
    names = [use.subject for each in sensors for use in each.read(0).uses]
    assert len(names) == len(set(names))
    assert {"ollama (gpu)", "gpu0 (unowned)", "gpu0"} < set(names)


# For each file, words of which every reading that goes with it must hold one. Other files cost nothing.
COSTS = {
    f"{GPU}/gpu_metrics": ("THROTTLE", "TOP_", " cpu", " npu0", "POWER gpu0", "TEMPERATURE soc", "CLOCK soc"),
    **dict.fromkeys((f"{K10TEMP}/name", f"{K10TEMP}/temp1_input"), ("TEMPERATURE cpu",)),
    f"{GPU}/power_dpm_force_performance_level": ("POWER_MODE", "TOP_CLOCK"),
    f"{GPU}/pp_dpm_sclk": ("TOP_CLOCK",),
    f"{GPU}/power/runtime_status": ("AWAKE gpu0",),
    f"{GPU}/mem_info_gtt_used": ("USED gpu0 gtt", "HEADROOM", "UNOWNED"),
    f"{GPU}/mem_info_gtt_total": ("LIMIT gpu0 gtt", "HEADROOM"),
    f"{GPU}/mem_info_vram_used": ("USED gpu0 vram", "HEADROOM"),
    f"{GPU}/mem_info_vram_total": ("LIMIT gpu0 vram", "HEADROOM"),
    f"{NPU}/power/runtime_status": ("AWAKE npu0",),
    **dict.fromkeys((f"{NPU}/fw_version", f"{NPU}/revision"), ("INFO npu0",)),
    "proc/meminfo": ("HEADROOM",),
    **dict.fromkeys(("proc/701/stat", "proc/701/fdinfo/5"), ("ollama", "UNOWNED")),
    **dict.fromkeys(("proc/800/stat", "proc/800/fdinfo/6"), ("flm",)),
}


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00) -7 nan\n:"], ids=["missing", "empty", "garbage"])
def test_a_bad_file_removes_only_its_own_readings(halo, sensor, values, content):
    def everything():
        samples = (each.read(0) for each in (sensor(halo, "amdgpu"), sensor(halo, "amdxdna"), clients(halo)))
        return {
            (" ".join(k), v) for each in samples for k, v in values(each).items() if "REJECTED" not in k[0]
        }

    whole = everything()
    paths = [path for path in halo.root.rglob("*") if not path.is_symlink() and path.is_file()]
    assert {halo.root / name for name in (*COSTS, f"{HWMON}/temp1_input")} < set(paths)
    for path in paths:
        original = path.read_bytes()
        path.unlink()
        if content is not None:
            path.write_bytes(content)
        changed = whole ^ everything()
        path.write_bytes(original)
        words = COSTS.get(str(path.relative_to(halo.root)), ())
        assert bool(changed) == bool(words), path
        assert all(any(word in key for word in words) for key, _ in changed), path


@given(st.integers(0, 2**20), st.sampled_from([("", 1), (" KiB", 1024), (" MiB", MIB)]))
def test_sizes_come_in_any_unit(count, unit):
    assert parse_fdinfo(FDINFO + f"drm-resident-vram:\t{count}{unit[0]}\n".encode()).memory == {
        "gtt": 8192,
        "vram": count * unit[1],
    }


@given(st.binary(max_size=30) | st.from_regex(rb"-?[0-9]{17,30}( KiB| ns)?", fullmatch=True))
def test_a_bad_line_of_fdinfo_costs_only_itself(noise):
    client = parse_fdinfo(FDINFO + b"drm-memory-vram:\t" + noise)
    assert client.memory["gtt"] == 8192
    assert 0 <= client.memory.get("vram", 0) <= 2**52


def test_a_user_of_an_npu_whose_driver_tells_nothing_is_still_seen(halo, values):
    halo.descriptor(800, 6, "/dev/accel/accel0")
    halo.descriptor(800, 7, "/dev/accel/accel0")
    halo.descriptor(900, 7, "/dev/accel/accel9")
    sensor = clients(halo)
    for now in (0, 5):
        found = {key: value for key, value in values(sensor.read(now)).items() if "npu" in str(key)}
        assert found == {("PROCESS_DEVICE_OPEN", "flm", "npu0"): 1}


def test_another_users_npu_client_is_known_by_its_inode(halo, values, monkeypatch):
    halo.write("proc/800/root/dev/accel/accel0", "")
    node, real = (halo.procfs / "800/root/dev/accel/accel0").stat(), os.readlink
    device = f"{os.major(node.st_dev)}:{os.minor(node.st_dev)}"
    halo.write(
        "proc/800/mountinfo", f"25 1 999:0 / / rw - ext4 root rw\n26 25 {device} / /dev rw - devtmpfs\n"
    )

    def refuse(path, **named):
        if "/fd/" in str(path):
            raise PermissionError(path)
        return real(path, **named)

    def holders(mount, inode):
        halo.write("proc/800/fdinfo/6", f"pos:\t0\nflags:\t02100002\nmnt_id:\t{mount}\nino:\t{inode}\n")
        return values(clients(halo).read(0)).get(("PROCESS_DEVICE_OPEN", "flm", "npu0"))

    monkeypatch.setattr(os, "readlink", refuse)
    assert holders(26, node.st_ino) == 1
    assert holders(25, node.st_ino) is holders(26, node.st_ino + 1) is None


def test_each_process_has_its_part_of_a_subject(halo):
    halo.gpu_client(700, 18, gtt=MIB, seconds=1)
    use = next(use for use in clients(halo).read(0).uses if use.subject == "ollama (gpu)")
    assert use.parts == {(700, 100): MIB, (701, 100): use.used_bytes - MIB}
