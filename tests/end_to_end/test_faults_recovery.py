"""Each fault ends in recovery, a true metric and one log line. `make test-faults` has the full sizes."""

import sys

from latmond.core.units import GIB, MIB
from tests.support import faults
from tests.support.daemon import eventually
from tests.support.needs import linux_only
from tests.support.procfs import small_host
from tests.support.strix_halo import strix_halo
from tests.support.workers import run_workers, scripted_canaries

pytestmark = linux_only


def test_a_worker_out_of_memory_is_reported_and_replaced(start, tmp_path):
    """The worker sends itself the kernel's signal, and a synthetic procfs counts the kill."""
    host = small_host(tmp_path / "host")
    host.write("proc/vmstat", "pswpin 0\npswpout 0\noom_kill 0\n")
    run_workers(tmp_path, "sh", "-c", "kill -KILL $$")
    daemon = start(*scripted_canaries(tmp_path, "decode"), "--path.procfs", host.procfs)
    failing = daemon.until(lambda m: m.one("saturation_state", state="failing") and m.all("oom_kills_total"))
    host.write("proc/vmstat", "pswpin 0\npswpout 0\noom_kill 1\n")
    run_workers(tmp_path, sys.executable)
    daemon.until(lambda m: m.one("incidents_total", kind="oom_kill"))
    assert failing.one("canary_failures_total", reason="crashed")
    assert not failing.one("canary_latency_seconds_count")
    after = daemon.until_probed()
    assert after.one("saturation_state", state="failing") == 0
    assert after.one("worker_starts_total") == sum(after.all("canary_failures_total")) + 1
    assert after.one("incidents_total", kind="oom_kill") == 1
    [line] = daemon.logged("canary failing")
    assert "signal 9" in line["why"]
    assert len(daemon.logged("OOM kill")) == 1


def test_sensors_that_vanish_or_give_garbage_are_absent_and_come_back(start, tmp_path):
    host = strix_halo(tmp_path / "host")
    daemon = start("--path.procfs", host.procfs, "--path.sysfs", host.sysfs, "--canary.cpu", "off")
    drm, away = host.sysfs / "class/drm", host.root / "away"
    faults = [
        ("memory", "memory_available_bytes", (host.procfs / "meminfo").unlink, host.memory),
        (
            "memory",
            "memory_available_bytes",
            lambda: host.write("proc/meminfo", b"\xff\0 -7 nan\n"),
            host.memory,
        ),
        ("amdgpu", "device_memory_used_bytes", lambda: drm.rename(away), lambda: away.rename(drm)),
    ]
    for sensor, series, spoil, mend in faults:
        daemon.until(lambda m, series=series: m.all(series))
        seen = len(daemon.logged("sensor"))
        spoil()
        down = daemon.until(lambda m, sensor=sensor: m.one("sensor_up", sensor=sensor) == 0)
        later = down.one("snapshot_timestamp_seconds") + 0.25
        down = daemon.until(lambda m, later=later: m.one("snapshot_timestamp_seconds") > later)
        assert down.all(series) == []
        assert down.one("swap_in_bytes_total") == 16 * MIB
        mend()
        back = daemon.until(lambda m, series=series: m.all(series) and set(m.all("sensor_up")) == {1})
        eventually(lambda seen=seen: daemon.logged("sensor")[-1]["event"] == "sensor up", "the line")
        lines = [line["event"] for line in daemon.logged("sensor")[seen:] if line["sensor"] == sensor]
        assert lines == ["sensor down", "sensor up"]
    assert back.one("memory_available_bytes") == 20 * GIB
    assert back.one("device_memory_used_bytes", pool="gtt") == 25 * GIB


def test_sigkills_during_writes_lose_nothing(start, tmp_path):
    assert faults.kills_during_writes(start, tmp_path, 2)["incidents kept"] == 2


def test_reloads_leave_nothing_behind(start, tmp_path):
    assert faults.reloads(start, tmp_path, rounds=2)["reloads"] == 10


def test_prometheus_misses_no_scrape_in_a_crowd(start, tmp_path):
    assert faults.crowds(start, tmp_path, connections=350, scrapes=2).keys() == {"http", "https"}
