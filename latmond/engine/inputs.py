"""All that the engine can be told. Each is a frozen value with no key, URL, model path or exception in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from latmond.detect.latency.user_rules import LatencyOptions
from latmond.model.headroom import RoomSample
from latmond.model.llm import Completion, LlmFailure, PlannedServer, ServerStatus
from latmond.model.probes import Failure, PlannedCanary, Probe
from latmond.model.readings import Sample
from latmond.model.records import BaselineCommand, Pause, SavedState
from latmond.model.requests import Record


class Moment(NamedTuple):
    """When an input arrived, in seconds by each clock."""

    monotonic: float
    wall: float


@dataclass(frozen=True)
class Configured:
    """The settings, at the start and after each reload."""

    canaries: Mapping[PlannedCanary, float]
    """Each with the interval that was asked for."""
    servers: tuple[PlannedServer, ...]
    sensors: tuple[str, ...]
    options: Mapping[PlannedCanary, LatencyOptions]
    """For the servers' canaries too."""
    workloads: tuple[str, ...]
    """Patterns for the names of the processes whose work is expected."""
    sample_interval: float
    sample_timeout: float
    probe_timeout: float
    load_timeout: float
    duty: float
    battery_factor: float
    min_available: float
    alert_wait: float
    system: str = ""
    """The operating system's version."""


@dataclass(frozen=True)
class Restored:
    """What earlier runs stored. It can come late, if the disk is slow."""

    saved: SavedState
    boot: str | None


@dataclass(frozen=True)
class SensorResult:
    sensor: str
    arrived: float
    """Monotonic seconds."""
    seconds: float
    sample: Sample | None = None
    error: str | None = None
    unavailable: bool = False
    """The error only says that this host has nothing for the sensor to read."""


@dataclass(frozen=True)
class Sampled:
    """A whole round of sensors, after any results that came too late for the round before."""

    results: tuple[SensorResult, ...]


@dataclass(frozen=True)
class RoomSampled:
    """Quick samples of memory that falls fast. The detectors that count samples never see them."""

    samples: tuple[RoomSample, ...]


@dataclass(frozen=True)
class Probed:
    canary: PlannedCanary
    outcome: Probe | Failure | None
    """None if the probe was due and was left out, as `Engine.skip_reason` asked."""
    began: float = 0.0
    worker_starts: int = 0
    recipes: Mapping[str, str] = field(default_factory=dict)
    """See `model.probes.recipes`."""


@dataclass(frozen=True)
class Polled:
    """An LLM server was asked what it is doing."""

    server: PlannedServer
    answer: ServerStatus | LlmFailure
    probe_due: float | None = None
    """If a probe of the server starts now: when it was due, before it waited for its turn."""


@dataclass(frozen=True)
class ServerProbed:
    """The end of the probe that a `Polled` announced."""

    server: PlannedServer
    outcome: Completion | LlmFailure | Literal["no chat", "cancelled"]
    recipes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Requests:
    """What a server's log, its routes or its process told of the owner's requests."""

    server: PlannedServer
    records: tuple[Record, ...]
    backlog: bool = False
    """They are from before latmond began to watch, so they teach baselines and raise nothing."""


@dataclass(frozen=True)
class Command:
    """What the owner asked for."""

    action: BaselineCommand | Pause | Literal["resume", "stop"]


@dataclass(frozen=True)
class StoreChanged:
    """The daemon can no longer save what it learns, or can again."""

    down: bool


@dataclass(frozen=True)
class Gap:
    """The machine slept or its clock stepped. That is no incident, but short windows must not span it."""


@dataclass(frozen=True)
class Tick:
    """Only time has passed, which is enough to make readings and verdicts stale."""


Input = (
    Configured
    | Restored
    | Sampled
    | RoomSampled
    | Probed
    | Polled
    | ServerProbed
    | Requests
    | Command
    | StoreChanged
    | Gap
    | Tick
)
