"""All that the daemon knows at one moment. Scrapes read this, and never the hardware."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from latmond.core.text import clean
from latmond.model.alerts import Alert
from latmond.model.delivery import DeliveryView
from latmond.model.evidence import Evidence
from latmond.model.llm import MAX_MODELS, Completion, LlmMode, LlmReason, LlmState, LoadedModel, ServerStatus
from latmond.model.memory import Cache, Kill, MemoryFinding, Shortage
from latmond.model.probes import PlannedCanary, Probe, Reason
from latmond.model.readings import Values
from latmond.model.records import BaselineRecord, Incident, Kind
from latmond.model.requests import ModelSpeed, Request, Source
from latmond.model.verdicts import Diagnosis, LatencyVerdict, LeakVerdict, Signal, Span, State


@dataclass(frozen=True)
class Histogram:
    bounds: tuple[float, ...]
    counts: tuple[int, ...]
    """One for each bound, and one for what lies above them all."""
    total: float = 0.0

    @classmethod
    def decades(cls, *steps: float, lowest: int = -4, highest: int = 1) -> "Histogram":
        """Empty, with these steps in each decade between two powers of ten: 100 µs and 10 s."""
        bounds = (
            *(float(f"{step}e{power}") for power in range(lowest, highest) for step in steps),
            10.0**highest,
        )
        return cls(bounds, (0,) * (len(bounds) + 1))

    def plus(self, value: float) -> "Histogram":
        counts = list(self.counts)
        counts[bisect_left(self.bounds, value)] += 1
        return Histogram(self.bounds, tuple(counts), self.total + value)


RECENT_PROBES = 360


class Point(NamedTuple):
    """One probe, as it was judged at the time."""

    timestamp: float
    latency_seconds: float
    baseline_seconds: float | None
    alarm: bool
    after_gap: bool


@dataclass(frozen=True)
class CanaryView:
    canary: PlannedCanary
    state: State
    evidence: tuple[Evidence, ...]
    """Why it is in that state."""
    signals: frozenset[Signal] | None
    """None while there is no current verdict."""
    verdict: LatencyVerdict
    last: Probe | None
    """The latest probe, while it is current."""
    interval_seconds: float
    runs: int
    failures: Mapping[Reason, int]
    latency: Histogram
    wakeup: Histogram
    running: Histogram | None
    waiting: Histogram | None
    last_success_timestamp: float | None
    diagnosis: Diagnosis | None = None
    """While it is busy or saturated."""
    baseline: BaselineRecord | None = None
    recent: tuple[Point, ...] = ()
    """Up to `RECENT_PROBES` that succeeded, oldest first."""
    span: Span | None = None
    """While its probes are in alarm."""

    @property
    def slowdown_ratio(self) -> float | None:
        return self.verdict.slowdown_ratio if self.last else None

    def per_second(self, work: str) -> float | None:
        """The latest probe's `bytes_moved` or `flops`, over its latency."""
        amount: float | None = getattr(self.last, work, None)
        return amount / self.last.latency_seconds if self.last and amount else None


@dataclass(frozen=True)
class LlmView:
    name: str
    mode: LlmMode
    state: LlmState | None
    """None before the first look."""
    why: str
    """Why it fails, or is not probed."""
    failing: bool
    remedy: str
    """What would allow a probe."""
    status: ServerStatus | None
    model: str
    completion: Completion | None
    """The latest probe, of `model`, while it is current."""
    probes: int
    failures: Mapping[LlmReason, int]
    first_token: Histogram
    url: str = ""
    source: Source = field(default_factory=Source)
    """The daemon fills in these two."""
    discovered: bool = False
    device: str = ""
    """Where it most likely runs its models."""
    verdict: State | None = None
    """On its real requests. None while there are none to judge, and nothing is wrong."""
    diagnosis: Diagnosis | None = None
    """While that is busy or saturated."""
    span: Span | None = None
    slowdown_ratio: float | None = None
    regression: Evidence | None = None
    """Its requests have been slower since its build or flags changed."""
    speeds: Mapping[str, ModelSpeed] = field(default_factory=dict)
    """By model, and bounded."""
    recent: tuple[Request, ...] = ()
    """Up to `RECENT_REQUESTS`, oldest first."""
    crashes: int = 0
    """Of the server and its runners, since the daemon started."""
    restarts: int = 0

    @property
    def passive(self) -> bool:
        return self.mode is LlmMode.PASSIVE

    @property
    def models(self) -> dict[str, LoadedModel]:
        """By clean name, and bounded."""
        return {clean(model.name): model for model in self.status.models[:MAX_MODELS]} if self.status else {}


@dataclass(frozen=True)
class WorkerView:
    backend: str
    device: str
    starts: int
    memory_bytes: Mapping[str, float]


@dataclass(frozen=True)
class LeakView:
    subject: str
    used_bytes: float
    verdict: LeakVerdict
    collapsing: bool = False
    """It grows so fast that memory runs out within a minute or so."""
    process: str | None = None
    gpu: str | None = None
    pools: tuple[str, ...] = ()
    """Those of its own that have grown lately."""
    cache: Cache | None = None
    minor: bool = False
    """It keeps growing, but by too little so far to be a finding."""

    @property
    def holder(self) -> str:
        """The subject of its finding. A process that is named like the host or a GPU keeps its suffix."""
        return self.subject if not self.process or self.subject.endswith(" (process)") else self.process


@dataclass(frozen=True)
class SensorView:
    name: str
    error: str | None = None
    failures: int = 0
    duration_seconds: float | None = None
    last_success_timestamp: float | None = None


@dataclass(frozen=True)
class Summary:
    """The host's verdict, in plain words."""

    state: State
    speed: str
    memory: str
    finding: bool
    """Something is saturated, failing, slower since an upgrade, or wrong with memory."""
    diagnosis: Diagnosis | None = None
    """Of the worst of what is busy or saturated."""
    further_evidence: tuple[Evidence, ...] = ()
    """That of the diagnosis, without what `speed` says already."""
    headline: str = ""
    """The worst thing that is true, in a few words."""
    memory_finding: bool = False
    memory_first: bool = False
    """The headline is about memory."""


@dataclass(frozen=True)
class DaemonView:
    """What the daemon knows of itself, and the engine does not."""

    started_timestamp: float = 0.0
    reloaded_timestamp: float = 0.0
    reload_error: str | None = None
    gaps: int = 0
    store_up: bool | None = None
    store_error: str | None = None
    delivery: DeliveryView | None = None
    scraped: bool = False
    """A Prometheus has scraped lately."""


@dataclass(frozen=True)
class HistoryView:
    incidents: tuple[Incident, ...] = ()
    """The latest, newest first."""
    counts: Mapping[Kind, int] = field(default_factory=dict)
    """Since the daemon started."""


@dataclass(frozen=True)
class Snapshot:
    timestamp: float
    summary: Summary
    canaries: tuple[CanaryView, ...]
    left_out: Mapping[PlannedCanary, str]
    """Default canaries that found no device, and why."""
    workers: tuple[WorkerView, ...]
    leaks: tuple[LeakView, ...]
    sensors: tuple[SensorView, ...]
    values: Values
    daemon: DaemonView = field(default_factory=DaemonView)
    llms: tuple[LlmView, ...] = ()
    history: HistoryView = field(default_factory=HistoryView)
    pressure: Diagnosis | None = None
    """The cause of the host's pressure stalls, which count whether or not a canary shows them."""
    pressure_span: Span | None = None
    memory_findings: tuple[MemoryFinding, ...] = ()
    """Worst first."""
    shortage: Shortage | None = None
    kill: Kill | None = None
    """While it is recent."""
    alerts: tuple[Alert, ...] = ()
    """Those that fire."""
