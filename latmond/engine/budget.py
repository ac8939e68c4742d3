"""The monitor must not be the load: how much time and memory the canaries may take."""

from collections import deque
from collections.abc import Mapping
from typing import TypeVar

from latmond.core.stats import clamp
from latmond.core.units import MIB, format_size
from latmond.engine.shortage import LOW_SHARE, host_room
from latmond.model.devices import CPU
from latmond.model.readings import Quantity, Values, value_of

K = TypeVar("K")

DUTY_SECONDS = 600.0
"""The duty budget holds as an average over this long."""
REGULAR_SHARE = 2 / 3
"""Of the duty budget. What the regular probes leave of it is for hurried ones."""
_FOR_HURRY = 0.9
"""Of what they leave. The rest covers regular probes that run slowly."""
HURRY = 5
"""Hurried probes come this many times as often as was asked for."""


class Reserve:
    """What one device's probes have lately cost beyond the plan, by being hurried or slow."""

    def __init__(self) -> None:
        self._spent: deque[tuple[float, float, bool]] = deque()
        self._total = self._on_start = 0.0

    def spend(self, now: float, seconds: float, *, first_start: bool) -> None:
        self._spent.append((now, seconds, first_start))
        self._total += seconds
        self._on_start += seconds * first_start

    def regular_duty(self, now: float, duty: float) -> float:
        """What is left for the regular probes, which give way if the first verdict took their part too."""
        while self._spent and self._spent[0][0] < now - DUTY_SECONDS:
            _, seconds, first_start = self._spent.popleft()
            self._total -= seconds
            self._on_start -= seconds * first_start
        left = _FOR_HURRY * duty - self._on_start / DUTY_SECONDS
        return clamp(left, (1 - _FOR_HURRY) * duty, REGULAR_SHARE * duty)

    def allows(self, seconds: float, spare_duty: float) -> bool:
        return self._total + seconds <= _FOR_HURRY * spare_duty * DUTY_SECONDS


def effective_intervals(wanted: Mapping[K, tuple[float, float]], duty: float) -> dict[K, float]:
    """Intervals for one device's canaries, each given as (interval asked for, cost of a probe).

    Cheap canaries get what they ask for, and the costly ones split the rest of the budget evenly.
    """
    intervals: dict[K, float] = {}
    for key, (interval, cost) in sorted(wanted.items(), key=lambda item: item[1][1] / item[1][0]):
        intervals[key] = max(interval, cost * (len(wanted) - len(intervals)) / duty)
        duty -= cost / intervals[key]
    return intervals


def worker_bytes(backend: str, device: str) -> int:
    """What a worker may take with both built-in models. wgpu reserves a GPU's memory in large blocks."""
    if backend == "vulkan":
        return (300 if device == CPU else 650) * MIB
    return (200 if device == CPU else 300) * MIB


def memory_shortage(values: Values, min_available: float, needed: float) -> str | None:
    """Why workers that would take `needed` more bytes must not run, if they must not."""
    limit, used = (
        value_of(values, Quantity.CGROUP_MEMORY_LIMIT),
        value_of(values, Quantity.CGROUP_MEMORY_USED),
    )
    for where, total, left in (
        ("the host", value_of(values, Quantity.MEMORY_TOTAL), host_room(values)),
        ("latmond's cgroup", limit, None if limit is None or used is None else max(0, limit - used)),
    ):
        if total and left is not None and left < min(min_available, LOW_SHARE * total) + needed:
            return f"{where} has only {format_size(left)} of memory left"
    return None
