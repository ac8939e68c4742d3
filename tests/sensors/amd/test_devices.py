"""The GPU and NPU of a synthetic Strix Halo."""

import errno
import os
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB, MIB
from latmond.model.readings import MemoryUse, Quantity, UnavailableError
from latmond.sensors.amd.gpu_metrics import parse_gpu_metrics
from latmond.sensors.amd.npu import list_npus
from latmond.sensors.host.pci import Resets
from latmond.sensors.range_check import RangeCheck
from tests.support.strix_halo import GPU, HWMON, NPU, NPU_ADDRESS, gpu_metrics_v3

CARD = "sys/devices/0000:03:00.0"


@pytest.fixture
def read(halo, sensor, values):
    sensors = {name: sensor(halo, name) for name in ("amdgpu", "amdxdna", "memory")}
    return lambda now=0, name="amdgpu": values(sensors[name].read(now))


@pytest.mark.parametrize("name", ["amdgpu", "amdxdna", "gpu_clients"])
def test_a_host_with_only_other_devices_has_no_such_sensor(halo, sensor, name):
    halo.unplug(GPU)
    halo.unplug(NPU)
    halo.pci(CARD, "drm/card0", "radeon", 0x1002, 0x6779)
    halo.pci("sys/devices/0000:00:0b.0", "accel/accel0", "intel_vpu", 0x8086, 0x7D1D)
    with pytest.raises(UnavailableError, match="no AMD"):
        sensor(halo, name).read(0)


def test_the_npu_is_known_by_its_id_and_not_its_name(halo):
    halo.files(NPU, vbnv="")
    [npu] = list_npus(halo.sysfs)
    assert (npu.name, *npu[2:]) == ("npu0", "accel0", NPU_ADDRESS, "XDNA 2 (Strix Halo)", 50)


def test_a_suspended_device_is_not_woken_and_no_node_is_opened(halo, read, monkeypatch):
    halo.awake(GPU, False)
    halo.awake(NPU, False)
    opened, real = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(str(path)) or real(path, *rest))
    found = read() | read(name="amdxdna")
    assert found["DEVICE_AWAKE", "gpu0"] == found["DEVICE_AWAKE", "npu0"] == 0
    assert found["DEVICE_MEMORY_USED", "gpu0", "gtt"] == 25 * GIB
    assert opened
    assert all(path.startswith(str(halo.root)) for path in opened)
    assert not [path for path in opened if "/gpu_" in path or "/hwmon" in path]


@pytest.mark.parametrize("code", [errno.EPERM, errno.EBUSY])
def test_a_read_refused_during_a_reset_is_no_fault(read, monkeypatch, code):
    real = os.open

    def refuse(path, *rest):
        if "/gpu_" in str(path) or "/hwmon" in str(path):
            raise OSError(code, os.strerror(code))
        return real(path, *rest)

    whole = read()
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        assert ("DEVICE_BUSY", "gpu0") not in read()
    assert read() == whole


def test_two_rocm_processes_show_beside_a_busy_gpu(halo, read):
    halo.rocm(701, 702)
    halo.files(GPU, gpu_busy_percent=100)
    assert (read()["ROCM_PROCESSES",], read()["DEVICE_BUSY", "gpu0"]) == (2, 1)


@pytest.mark.parametrize(
    ("load", "rate"),
    [
        ({}, 3e6),
        ({"gfx_activity": 30}, None),
        ({"gfx_activity": 65535}, None),
        ({"ipu_activity": 30}, None),
        ({"core_c0_activity": [100] + [0] * 15}, None),
    ],
)
def test_the_dram_rates_are_absent_whenever_they_could_have_overflowed(halo, read, load, rate):
    idle = {"gfx_activity": 3, "ipu_activity": 0, "core_c0_activity": 2}
    halo.gpu_metrics(dram_reads=3, dram_writes=3, **idle | load)
    found = read()
    assert found.get(("DEVICE_DRAM_READ", "soc")) == found.get(("DEVICE_DRAM_WRITE", "soc")) == rate


def test_the_cpus_temperature_comes_from_its_own_driver_unless_the_table_has_it(halo, read):
    assert read()["DEVICE_TEMPERATURE", "cpu"] == 68.25
    halo.gpu_metrics(temperature_core=7000)
    assert read()["DEVICE_TEMPERATURE", "cpu"] == 70


def test_the_npu_has_load_without_hwmon_but_no_zeros_when_it_is_missing(halo, read):
    halo.gpu_metrics(ipu_activity=[100] * 2 + [0] * 6)
    assert read()["DEVICE_BUSY", "npu0"] == 0.25
    halo.gpu_metrics(ipu_activity=0, ipu_power=0, ipuclk=0)
    assert read()["DEVICE_BUSY", "npu0"] == 0
    halo.unplug(NPU)
    assert not [key for key in read() if "npu0" in key]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"temperature_soc": 34500}, ("DEVICE_TEMPERATURE", "soc")),
        ({"gfx_power": 2**32 - 1}, ("DEVICE_POWER", "gpu0")),
        ({"gfx_activity": 101}, ("DEVICE_BUSY", "gpu0")),
        ({"temperature_gfx": 65535}, ("DEVICE_TEMPERATURE", "gpu0")),
    ],
)
def test_an_impossible_value_is_dropped_and_counted(halo, read, change, key):
    before = read()
    halo.gpu_metrics(**change)
    after = read()
    assert before.keys() - after.keys() == {key}
    assert after["SENSOR_REJECTED", "amdgpu"] > before["SENSOR_REJECTED", "amdgpu"] == 0


@pytest.mark.parametrize(
    ("before", "after", "seconds"),
    [
        (500, 500, 0),
        (500, 501, 0.001),
        (500, 2000, 1.5),
        (500, 5600, 5),
        (2**32 - 1000, 1000, 2),
        (9000, 2, 0),
    ],
    ids=["still", "a tick", "a part", "throughout", "wrapped", "restarted"],
)
def test_throttling_is_counted_in_milliseconds(halo, read, before, after, seconds):
    for now, ticks in ((0, before), (5, after)):
        halo.gpu_metrics(thm_gfx=ticks)
        found = read(now)
    assert found["DEVICE_THROTTLED", "gpu0", "thermal"] == seconds


@pytest.mark.parametrize(
    ("minor", "size", "busy", "at", "bit"),
    [(1, 120, 0.005, 108, 5), (2, 128, 0.5, 120, 32), (3, 152, 0.5, 120, 32), (4, 168, 0.005, 120, 32)],
)
def test_each_table_of_version_2(minor, size, busy, at, bit):
    data = bytearray(struct.pack("<HBB", size, 2, minor).ljust(size, b"\xff"))
    struct.pack_into("<H", data, 28, 50)
    struct.pack_into("<Q", data, at, 1 << bit)
    table = parse_gpu_metrics(bytes(data), RangeCheck())
    assert table.values == {("gpu", Quantity.DEVICE_BUSY): busy}
    assert [limit for limit, engaged in table.engaged.items() if engaged] == [("gpu", "thermal")]


def test_an_unknown_table_falls_back_to_hwmon_whose_power_is_the_sockets(halo, read):
    halo.write(f"{GPU}/gpu_metrics", b"\x08\x01\x03\x09" + gpu_metrics_v3()[4:])
    halo.files(HWMON, power1_average=9087000)
    assert {key: value for key, value in read().items() if key[0] == "DEVICE_POWER"} == {
        ("DEVICE_POWER", "soc"): 9.087
    }


def test_a_discrete_card_comes_and_goes_with_power_of_its_own(halo, read):
    before = read()
    halo.pci(CARD, "drm/card0", "amdgpu", 0x1002, 0x7480)
    halo.files(f"{CARD}/hwmon/hwmon2", power1_average=19_000_000)
    assert read().items() >= before.items() | {(("DEVICE_POWER", "gpu1"), 19)}
    halo.unplug(CARD)
    assert read() == before


@pytest.mark.parametrize(("available", "reclaim", "headroom"), [(100, 0, 71), (10, 4, 14), (10, None, 10)])
def test_headroom_is_the_smaller_of_free_gtt_and_ram(halo, sensor, values, available, reclaim, headroom):
    halo.memory(total=124 * GIB, available=available * GIB, gpu_reclaim=reclaim and reclaim * GIB)
    halo.gpu_memory(vram=512 * MIB)
    sample = sensor(halo, "amdgpu").read(0)
    assert values(sample)["DEVICE_MEMORY_HEADROOM", "gpu0"] == headroom * GIB
    assert sample.uses == (MemoryUse("gpu0", 25.5 * GIB, gpu="gpu0"),)


@pytest.mark.parametrize(("carved", "ram", "headroom"), [(96, 32, 111), (64, 64, 95)])
def test_a_free_carve_out_is_headroom(halo, read, carved, ram, headroom):
    halo.memory(total=ram * GIB, available=(ram - 4) * GIB)
    halo.gpu_memory(gtt=0, gtt_limit=ram * GIB // 2, vram=GIB, vram_limit=carved * GIB)
    assert read()["DEVICE_MEMORY_HEADROOM", "gpu0"] == headroom * GIB


@pytest.mark.parametrize(
    ("caps", "limit"),
    [
        ({"ttm": 62}, 62),
        ({"ttm": 200}, 120),
        ({"ttm": 62, "amdttm": 100}, 100),
        ({"ttm": 0}, 120),
        ({"ttm": 1}, 2),
    ],
)
def test_the_smaller_of_the_two_caps_on_gtt_counts(halo, read, caps, limit):
    halo.memory(total=125 * GIB, available=122 * GIB)
    halo.gpu_memory(gtt=2 * GIB, gtt_limit=120 * GIB, vram=512 * MIB)
    for module, size in caps.items():
        halo.ttm(module, pages_limit=size * GIB)
    found = read()
    assert found["DEVICE_MEMORY_LIMIT", "gpu0", "gtt"] == limit * GIB
    assert found["DEVICE_MEMORY_HEADROOM", "gpu0"] == (limit - 2) * GIB


def test_reclaimable_gpu_pages_are_available_up_to_the_total(halo, read):
    halo.memory(total=32 * GIB, available=30 * GIB, gpu_reclaim=4 * GIB)
    assert read(name="memory")["MEMORY_AVAILABLE",] == 32 * GIB


@given(st.sampled_from([(3, 0), (2, 1), (2, 2), (2, 4)]), st.integers(0, 300), st.binary(min_size=300))
def test_any_table_gives_possible_values_or_a_value_error(version, size, body):
    with suppress(ValueError):
        table = parse_gpu_metrics((struct.pack("<HBB", size, *version) + body)[:size], RangeCheck())
        highest = {Quantity.DEVICE_BUSY: 1, Quantity.DEVICE_TEMPERATURE: 150, Quantity.DEVICE_POWER: 2000}
        highest |= dict.fromkeys((Quantity.DEVICE_DRAM_READ, Quantity.DEVICE_DRAM_WRITE), 65.535e9)
        assert all(0 <= value <= highest.get(kind, 1e10) for (_, kind), value in table.values.items())


def test_each_crash_dump_counts_as_one_reset(tmp_path):
    resets, link = Resets(tmp_path), tmp_path / "devcoredump"
    counts = [resets.count(tmp_path)]
    (tmp_path / "class/devcoredump").mkdir(parents=True)
    for dump in (None, "devcd1", "devcd1", None, "devcd2"):
        link.unlink(missing_ok=True)
        if dump:
            link.symlink_to(f"../../virtual/devcoredump/{dump}")
        counts.append(resets.count(tmp_path))
    assert counts == [None, 0, 1, 1, 1, 2]
