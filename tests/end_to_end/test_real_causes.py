"""Causes under real load, each bounded in a cgroup of the test's own."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from latmond.core.units import MIB
from tests.support.cgroups import cgroup
from tests.support.daemon import eventually, latmond
from tests.support.needs import linux_only

pytestmark = [linux_only, pytest.mark.alone]

# Each ends by itself, should the test be killed.
SPIN = "import time\nend = time.time() + 150\nwhile time.time() < end: pass"
THRASH = """
import mmap, os, random, sys, time
file = open(os.path.join(os.path.dirname(sys.argv[0]), "weights"), "rb")
weights, end = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), time.time() + 150
while time.time() < end:
    weights[random.randrange(len(weights))]
"""


@pytest.fixture
def load(tmp_path):
    @contextmanager
    def load(name, code, count=1, **limit):
        (tmp_path / name).write_text(code)
        with cgroup(**limit) as inside:
            command = [*inside, sys.executable, "-S", tmp_path / name]
            processes = [subprocess.Popen(command) for _ in range(count)]
            try:
                yield
            finally:
                for process in processes:
                    process.kill()
                    process.wait()

    return load


@pytest.fixture
def daemon(start):
    daemon = start("--processes.scan-interval", "0.3", "--processes.expected", "serve.py")
    daemon.until(lambda metrics: metrics.one("sensor_up", sensor="processes"))
    if daemon.metrics().one("sensor_up", sensor="cpu_pressure") is None:
        pytest.skip("this kernel has no pressure stalls")
    return daemon


def until(daemon, state, cause, culprit=None):
    def found():
        verdict = daemon.status()["verdict"]
        why = verdict.get("diagnosis", {})
        return (verdict["state"], why.get("cause"), why.get("culprit")) == (state, cause, culprit) and why

    return eventually(found, daemon.status)


@pytest.mark.parametrize(("name", "state"), [("hog.py", "saturated"), ("serve.py", "busy")])
def test_contention_names_the_process(daemon, load, name, state):
    with load(name, SPIN, 4 * os.cpu_count(), cores=os.cpu_count()):
        assert f"{name} uses" in " ".join(until(daemon, state, "contention", name)["evidence"])
        shown = latmond("status", "--url", daemon.url)
    assert "Cause: contention" in shown.stdout
    assert shown.returncode == (state == "saturated")


def test_a_quota_is_throttling_even_for_expected_work(daemon, load):
    with load("serve.py", SPIN, cores=0.2):
        assert "quota" in until(daemon, "saturated", "throttling", "serve.py")["advice"]


def test_a_model_that_does_not_fit_is_memory_pressure(daemon, load, tmp_path):
    if b"tmpfs" in subprocess.run(["stat", "-fc%T", tmp_path], capture_output=True, check=True).stdout:
        pytest.skip("needs a temporary folder on a disk")
    # Written outside the cgroup, which then holds only pages that can be dropped, so nothing is killed.
    with (tmp_path / "weights").open("wb", buffering=0) as file:
        for _ in range(512):
            file.write(b"x" * MIB)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    # Stalls are weighed by each busy CPU, so one alone would be diluted by any other work.
    with load("serve.py", THRASH, 4, memory=128 * MIB):
        assert "wait for memory" in until(daemon, "saturated", "memory_pressure")["evidence"][0]
