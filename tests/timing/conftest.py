import threading

import pytest

from latmond import timing
from latmond.timing import _timer


class Clock(threading.local):
    """Each thread has its own time."""

    now = 0.0

    def spend(self, name, *durations):
        for seconds in durations:
            with timing.timed(name):
                self.now += seconds


@pytest.fixture(autouse=True)
def _fresh():
    yield
    timing.reset()
    timing.enable()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(_timer, "perf_counter", lambda: clock.now)
    return clock
