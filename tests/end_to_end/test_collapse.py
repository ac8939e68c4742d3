"""Real processes in a small cgroup of their own. Each stops well short of its limit."""

import subprocess
import time
from contextlib import contextmanager

from latmond.core.units import MIB
from tests.support import grower
from tests.support.cgroups import cgroup
from tests.support.daemon import eventually


@contextmanager
def growing(size, seconds):
    with (
        cgroup(memory=256 * MIB) as inside,
        subprocess.Popen(
            [*inside, *grower.COMMAND, str(size), str(seconds)], stdin=subprocess.PIPE
        ) as process,
    ):
        yield
        assert process.poll() is None


def warning(daemon):
    leaks = daemon.status()["leaks"]
    return next((each for each in leaks if each["subject"] == "grower.py" and each["leaking"]), None)


def test_a_new_process_is_named_before_it_fills_its_cgroup_and_cleared_when_it_stops(start):
    daemon = start("--canary.cpu", "off", pace=["--sample.interval", "1"])
    began = time.monotonic()
    with growing(195, 13):  # At this pace, it would reach the limit in under 17 s.
        left = eventually(lambda: warning(daemon), "a warning", 14)["exhaustion_seconds"]
        assert abs(time.monotonic() - began + left - 16.7) < 3
        eventually(lambda: not warning(daemon), "its end", 15)
