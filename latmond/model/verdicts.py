"""What detectors conclude, with the evidence for it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from latmond.model.evidence import Evidence


class State(StrEnum):
    LEARNING = "learning"
    HEALTHY = "healthy"
    BUSY = "busy"
    SATURATED = "saturated"
    FAILING = "failing"
    PAUSED = "paused"


class Signal(StrEnum):
    SLOWDOWN = "slowdown"
    VARIANCE = "variance"
    TREND = "trend"
    SPIKES = "spikes"
    PRESSURE = "pressure"


class Cause(StrEnum):
    CONTENTION = "contention"
    THROTTLING = "throttling"
    MEMORY_BANDWIDTH = "memory_bandwidth"
    MEMORY_PRESSURE = "memory_pressure"
    DEVICE_FAULT = "device_fault"
    LOW_CLOCK = "low_clock"
    ON_CPU = "on_cpu"
    CACHE_LOST = "cache_lost"
    RELOADING = "reloading"
    QUEUEING = "queueing"
    STUCK = "stuck"
    UNKNOWN = "unknown"


SERVER_CAUSES = (Cause.ON_CPU, Cause.CACHE_LOST, Cause.RELOADING, Cause.QUEUEING, Cause.STUCK)
"""Those that lie in an LLM server or its client, while the hardware is sound."""


class Span(NamedTuple):
    """When some trouble began, and when it was last seen, in Unix seconds."""

    since: float
    until: float


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    evidence: tuple[Evidence, ...]
    advice: str
    """One sentence."""
    culprit: str | None = None
    """The process that makes the load, or that a quota holds back."""
    expected: bool = False
    """All the load is work that the machine is for."""
    over: bool = False
    """The latest sample no longer shows it, so its advice is withdrawn."""


@dataclass(frozen=True)
class LatencyVerdict:
    baseline_seconds: float | None = None
    """None while learning."""
    provisional: bool = True
    """The baseline is young, so only a large change raises an alarm."""
    slowdown_ratio: float | None = None
    """Recent latency over the baseline."""
    signals: frozenset[Signal] = frozenset()
    """Not empty exactly while in alarm."""
    suspect: bool = False
    """In alarm, or on the way to one."""
    evidence: tuple[Evidence, ...] = ()
    """For each signal, while in alarm."""
    slow: bool = False
    """The latest sample was on the slow side, whether or not that has raised an alarm."""
    objective_missed: bool = False
    age: int = 0
    """While in alarm: how many samples the slowdown has lasted, counting its first and the latest."""
    calm: int = 0
    """While in alarm: how many samples in a row, up to the latest, were not slow."""


@dataclass(frozen=True)
class PressureVerdict:
    alarm: bool = False
    suspect: bool = False
    """In alarm, or on the way to one."""
    share: float | None = None
    """The recent share of time spent stalled."""
    high: bool = False
    """The latest sample was past the threshold."""


@dataclass(frozen=True)
class LeakVerdict:
    leaking: bool = False
    growth_bytes_per_second: float | None = None
    """The trend of the floor, of either sign. None until there is enough history."""
    exhaustion_seconds: float | None = None
    """Only while leaking, and only against a known limit."""
    evidence: Evidence | None = None
    """While leaking."""
