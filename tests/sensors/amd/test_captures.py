"""Files from real machines, against the values that their sources give."""

import shutil

import pytest

from latmond.core.units import GIB, KIB
from latmond.sensors.amd.fdinfo import parse_fdinfo
from latmond.sensors.host.memory import parse_meminfo
from tests.support.strix_halo import GPU, HWMON, K10TEMP

TABLES = {
    "v3_0_aimax395": {
        "TEMPERATURE gpu0": 36.38,
        "BUSY gpu0": 0.03,
        "CLOCK gpu0": 874e6,
        "POWER gpu0": 4.193,
        "POWER soc": 12.814,
        "BUSY npu0": 0,
        "POWER npu0": 0,
        "CLOCK npu0": 0,
        "TEMPERATURE cpu": None,
        "THROTTLE_TICKS soc fppt": 18,
        "DRAM_READ soc": 557e6,
        "DRAM_WRITE soc": 925e6,
    },
    "v3_0_aimax395_18_days": {
        "BUSY gpu0": 1,
        "POWER soc": 42.111,
        # One core shows 4.9 W at that instant, but ran for only 21% of the time.
        "POWER cpu": 1.383,
        "THROTTLE_TICKS cpu thermal": 977_847_959,
        "DRAM_READ soc": None,
    },
    "v3_0_ai365": {
        "TEMPERATURE gpu0": 51.88,
        "BUSY gpu0": 0.03,
        "CLOCK gpu0": 845e6,
        "POWER soc": 8.991,
        "THROTTLE_TICKS soc spl": 28412569,
    },
    "v2_1_7840hs": {"TEMPERATURE gpu0": 42.75, "BUSY gpu0": 0.0449, "POWER soc": 6.775, "POWER cpu": None},
    "v2_2_5600g": {"TEMPERATURE gpu0": 36, "POWER soc": 22, "POWER cpu": 11.881, "POWER gpu0": None},
    "v2_2_mangohud_apu": {
        "BUSY gpu0": 1,
        "POWER gpu0": 6.161,
        "POWER cpu": 9.235,
        "CLOCK gpu0": 1040e6,
        "MEMORY_CLOCK soc": 687e6,
        # MangoHud cuts these to whole degrees.
        "TEMPERATURE gpu0": 81.75,
        "TEMPERATURE soc": 71,
        "TEMPERATURE cpu": 80.5,
        "THROTTLED soc fppt": 5,
        "THROTTLED gpu0 thermal": 0,
    },
    "v1_3_rx7600": {"TEMPERATURE gpu0": None, "BUSY gpu0": None},
    "invalid_mangohud": {"TEMPERATURE gpu0": None, "BUSY gpu0": None},
}
TREES = {
    "strixpoint": {
        "BUSY gpu0": 0.03,
        "POWER soc": 9.839,
        "POWER cpu": 2.499,
        "POWER gpu0": 1.536,
        "TEMPERATURE gpu0": 38.12,
        "TEMPERATURE soc": 40.62,
        "SKIN_TEMPERATURE soc": 35.98,
        "POWER_MODE gpu0 auto": 1,
        "MEMORY_USED gpu0 vram": 514580480,
        "MEMORY_LIMIT gpu0 vram": 536870912,
        "CLOCK npu0": 12e6,
        "BUSY npu0": 0,
    },
    "strixpoint without its table": {"CLOCK gpu0": 848e6, "POWER soc": 9.087, "TEMPERATURE gpu0": 38},
    "phoenix": {"BUSY gpu0": 0, "POWER soc": 3.401, "BUSY npu0": None},
    "vangogh": {"POWER soc": 3.218, "POWER gpu0": None, "TEMPERATURE gpu0": 56},
}


@pytest.fixture
def check(sensor, values):
    def check(host, expected, rejected=0):
        amdgpu = sensor(host, "amdgpu")
        amdgpu.read(0)
        found = values(amdgpu.read(5))
        assert {key: found.get(tuple(f"DEVICE_{key}".split())) for key in expected} == expected
        assert found["SENSOR_REJECTED", "amdgpu"] == rejected

    return check


@pytest.mark.parametrize("name", TABLES)
def test_a_table(halo, captures, check, name):
    shutil.rmtree(halo.root / HWMON)
    shutil.rmtree(halo.root / K10TEMP)
    (halo.root / GPU / "gpu_busy_percent").unlink()
    halo.write(f"{GPU}/gpu_metrics", (captures / f"gpu_metrics/{name}.bin").read_bytes())
    check(halo, TABLES[name], rejected=2 if "invalid" in name else 0)


@pytest.mark.parametrize("name", TREES)
def test_a_tree(host, captures, check, name):
    skipped = shutil.ignore_patterns("gpu_metrics") if "without" in name else None
    shutil.copytree(captures / "sysfs" / name.split()[0], host.sysfs / "class/drm", ignore=skipped)
    check(host, TREES[name])


@pytest.mark.parametrize(
    ("name", "memory", "seconds"),
    [
        ("amdgpu_common_keys", {"vram": 44564 * KIB, "gtt": 2392 * KIB}, 0.046464671),
        ("amdgpu_old_keys", {"vram": 2068 * KIB, "gtt": 8192 * KIB}, 0.107322799),
        ("amdxdna_kernel_doc", {"npu": 67588 * KIB}, 0.01400387),
    ],
)
def test_fdinfo(captures, name, memory, seconds):
    assert parse_fdinfo((captures / f"text/fdinfo_{name}.txt").read_bytes())[2:] == (memory, seconds)


def test_excerpts(captures):
    header = b"drm-driver:\tamdgpu\ndrm-client-id:\t1\ndrm-pdev:\t0000:c1:00.0\n"
    llm = parse_fdinfo(header + (captures / "text/fdinfo_amdgpu_llm_excerpt.txt").read_bytes())
    assert round(sum(llm.memory.values()) / GIB, 1) == 24.1
    assert parse_fdinfo((captures / "text/fdinfo_amdxdna_no_stats.txt").read_bytes()) is None
    memory = parse_meminfo((captures / "text/meminfo_gpureclaim_excerpt.txt").read_bytes())
    assert int(100 - 100 * memory.available / memory.total) == 26
