"""A suspend or a clock step, once the canary has a baseline, is one gap and no incident."""

import glob
import sys

import psutil
import pytest

from tests.support import steady_worker
from tests.support.daemon import eventually
from tests.support.needs import linux_only, missing
from tests.support.procfs import small_host
from tests.support.workers import put, run_workers, scripted_canaries

pytestmark = linux_only


@pytest.fixture
def daemon(start, tmp_path):
    """Healthy, on a calm host, with a wall clock that is off by what the file `offset` says."""
    [library] = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[:1] or [missing("libfaketime")]
    put(tmp_path / "offset", "+0")
    run_workers(tmp_path, sys.executable, "-P", steady_worker.__file__)
    host = small_host(tmp_path / "host")
    daemon = start(
        *scripted_canaries(tmp_path, "prefill"),
        *("--path.procfs", host.procfs, "--path.sysfs", host.sysfs),
        pace=("--sample.interval", "0.1", "--canary.interval", "0.02", "--canary.duty", "1"),
        env={
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": str(tmp_path / "offset"),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        },
    )
    daemon.until(lambda m: m.one("saturation_state", state="healthy"))
    return daemon


def unharmed(daemon, gaps):
    daemon.until(lambda m: m.one("clock_gaps_total") == gaps)
    after = daemon.until_probed(10)
    assert set(after.all("incidents_total")) == {0}
    assert set(after.all("canary_failures_total")) == {0}
    assert set(after.all("sensor_up")) == {1}
    assert after.one("saturation_state", state="healthy") == 1
    assert after.one("clock_gaps_total") == gaps
    mean = after.one("canary_latency_seconds_sum") / after.one("canary_latency_seconds_count")
    assert mean == pytest.approx(steady_worker.LATENCY)
    assert [line for line in daemon.lines() if line["level"] != "info"] == []
    return after


def test_clock_steps_are_gaps_and_no_incident(daemon, tmp_path):
    for gaps, offset in enumerate(("-2h", "+3650d"), 1):
        put(tmp_path / "offset", offset)
        unharmed(daemon, gaps)
    assert ["back" in line["why"] for line in daemon.logged("gap")] == [True, False]


@pytest.mark.parametrize("ending", ["slow", "lost", "killed"])
def test_a_suspend_is_one_gap_and_the_probe_that_spans_it_is_dropped(daemon, tmp_path, ending):
    before, [worker], process = daemon.metrics(), daemon.workers(), psutil.Process(daemon.process.pid)
    put(tmp_path / "suspend", ending)
    eventually(lambda: worker.status() == psutil.STATUS_STOPPED, "the stop within a probe")
    process.suspend()
    eventually(lambda: process.status() == psutil.STATUS_STOPPED, "the daemon's stop")
    put(tmp_path / "offset", "+8h")
    worker.kill() if ending == "killed" else worker.resume()
    process.resume()
    after = unharmed(daemon, gaps=1)
    slept = after.one("snapshot_timestamp_seconds") - before.one("snapshot_timestamp_seconds")
    assert slept == pytest.approx(8 * 3600, abs=120)
    assert after.one("worker_starts_total") == 1 + (ending != "slow")
    [line] = daemon.logged("gap")
    assert "slept" in line["why"]
