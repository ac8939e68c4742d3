"""The real daemon on a synthetic Strix Halo."""

import subprocess
from pathlib import Path

import pytest

from tests.support.daemon import latmond
from tests.support.needs import linux_only, program
from tests.support.strix_halo import GPU, NPU, strix_halo

pytestmark = linux_only


def spelt_alike(lines):
    return {f"{name} {float(value)}" for name, _, value in (line.rpartition(" ") for line in lines)}


GOLDEN = spelt_alike(Path(__file__).with_name("strix_halo.prom").read_text().splitlines())
KEPT = ("device_", "process_memory", "process_engine", "processes_", "rocm_", "memory_avail", "memory_leak")


def series(metrics):
    kept = tuple(f"latmond_{name}" for name in (*KEPT, "gpu_untimed", "sensor_up"))
    return spelt_alike(line for line in metrics.text.splitlines() if line.startswith(kept))


@pytest.fixture
def halo(tmp_path):
    return strix_halo(tmp_path / "host")


@pytest.fixture
def daemon(start, halo):
    daemon = start("--canary.cpu", "off", "--path.sysfs", halo.sysfs, "--path.procfs", halo.procfs)
    daemon.until(lambda metrics: len(series(metrics)) >= len(GOLDEN), 20)
    return daemon


def test_the_scrape_is_the_golden_one_and_the_status_shows_it(daemon):
    metrics = daemon.metrics()
    assert series(metrics) == GOLDEN
    shown = " ".join(latmond("status", "--url", daemon.url, env={"COLUMNS": "120"}).stdout.split())
    for words in ("93% 3.3 W 1810 MHz", "gpu0 gtt 25 GiB 96 GiB 1 GiB", "npu0 7.25 s", "room for 71.4 GiB"):
        assert words in shown
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics.text, text=True, check=True)


def test_a_bad_file_removes_only_its_own_series_until_it_is_back(daemon, halo):
    vram = 'limit_bytes{device="gpu0",pool="vram"}', "headroom"
    for name, content, own in (
        (f"{GPU}/mem_info_vram_total", None, vram),
        (f"{GPU}/mem_info_vram_total", b"-1\n", vram),
        (f"{NPU}/power/runtime_status", b"\xff", 'awake{device="npu0"}'),
        ("proc/800/fdinfo/6", b"\xff", ('"flm (npu)"', 'pool="npu"', 'device="npu0",process')),
    ):
        original, words = (halo.root / name).read_bytes(), (own,) if isinstance(own, str) else own
        left = {line for line in GOLDEN if not any(word in line for word in words)}
        assert left < GOLDEN
        halo.write(name, content) if content else (halo.root / name).unlink()
        daemon.until(lambda metrics, left=left: series(metrics) == left, 20)
        halo.write(name, original)
        daemon.until(lambda metrics: series(metrics) == GOLDEN, 20)
    assert daemon.metrics().one("sensor_rejected_values_total", sensor="amdgpu") > 0
