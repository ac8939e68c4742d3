"""What latmond remembers across restarts. Timestamps are Unix seconds.

The names of the fields are the stored format. None is not stored, so a field that can be None defaults to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from latmond.core.units import format_size
from latmond.model.alerts import Alert
from latmond.model.probes import digest
from latmond.model.readings import Owner

MAX_BASELINES = 200
MAX_INCIDENTS = 1000
"""Of each kind, so that a canary that flaps cannot push out the one OOM kill."""
RECENT_INCIDENTS = 20


class Kind(StrEnum):
    SATURATION = "saturation"
    CANARY_FAILURE = "canary_failure"
    LEAK = "leak"
    REGRESSION = "regression"
    OOM_KILL = "oom_kill"
    GPU_RESET = "gpu_reset"
    UNCLEAN_REBOOT = "unclean_reboot"
    SERVER_CRASH = "server_crash"


@dataclass(frozen=True)
class MemoryState:
    total_bytes: float | None = None
    available_bytes: float | None = None
    swap_used_bytes: float | None = None
    gpu_used_bytes: float | None = None
    largest_processes: Mapping[str, float] = field(default_factory=dict)

    @property
    def holders(self) -> str:
        largest = sorted(self.largest_processes.items(), key=lambda item: -item[1])[:3]
        return ", ".join(f"{name} held {format_size(size)}" for name, size in largest)


@dataclass(frozen=True)
class Incident:
    kind: Kind
    subject: str
    started: float
    ended: float | None = None
    peak: float | None = None
    """A slowdown ratio, the bytes that a leak held, or a count of kills or resets."""
    cause: str | None = None
    culprit: str | None = None
    evidence: str = ""
    memory: MemoryState = field(default_factory=MemoryState)
    """As it began, or last before it."""

    @property
    def key(self) -> tuple[Kind, str, float]:
        return self.kind, self.subject, self.started

    @property
    def id(self) -> str:
        """Made from what never changes, so that it need not be stored."""
        return digest(*self.key)

    @property
    def account(self) -> str:
        cause = (self.cause or "").replace("_", " ") + (f" ({self.culprit})" if self.culprit else "")
        return ": ".join(filter(None, [cause, self.evidence]))


@dataclass(frozen=True)
class BaselineKey:
    """All that sets a canary's usual speed. Each has a baseline of its own."""

    canary: str
    device: str
    recipe: str
    """A digest of the backend, the model, its shapes and the device's model."""
    power: str
    software: str


@dataclass(frozen=True)
class Reference:
    """The baseline from before an upgrade."""

    software: str
    seconds: float
    tolerated_ratio: float


@dataclass(frozen=True)
class BaselineRecord:
    conditions: BaselineKey
    updated: float
    seconds: float
    provisional: bool
    tolerated_ratio: float
    """The least lasting slowdown that stands out from its noise."""
    reference: Reference | None = None
    regressed: bool = False
    state: Mapping[str, Any] = field(default_factory=dict)

    @property
    def of_requests(self) -> bool:
        """It is the time a token of an LLM server's real requests, and not a canary's."""
        return "requests" in self.state

    @property
    def upgrade_ratio(self) -> float | None:
        return self.seconds / self.reference.seconds if self.reference and not self.provisional else None

    @property
    def regression(self) -> str | None:
        if not (self.regressed and self.reference):
            return None
        ratio = self.seconds / self.reference.seconds
        return f"{ratio:.2f}x slower with {self.conditions.software} than with {self.reference.software}"


@dataclass(frozen=True)
class CacheRecord:
    from_start: bool
    """latmond saw the process start, and so with empty caches."""
    settled_bytes: float | None = None
    """What it held once it had loaded."""
    steps: tuple[tuple[float, float], ...] = ()
    """When it grew, in monotonic seconds, and by how much."""


@dataclass(frozen=True)
class LeakRecord:
    sensor: str
    subject: str
    owners: tuple[Owner, ...]
    last_at: float
    """Monotonic seconds, which mean nothing after a reboot."""
    state: Mapping[str, Any]
    parts: tuple[tuple[Owner, float, float], ...] = ()
    """Each process, with its bytes when first and when last seen."""
    cache: CacheRecord | None = None


@dataclass(frozen=True)
class Heartbeat:
    """What the daemon last saw, from which its next start learns what happened meanwhile."""

    timestamp: float
    stopped: bool
    memory: MemoryState
    counters: Mapping[str, float]
    boot: str | None = None
    alerts: tuple[Alert, ...] = ()
    """Those that were firing."""
    gpu_ratios: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For each model, the largest share that it has lately had on a GPU, and when."""


@dataclass(frozen=True)
class BaselineCommand:
    """The owner's order to accept or reset some baselines. None stands for every canary or device."""

    action: Literal["accept", "reset"]
    canary: str | None = None
    device: str | None = None

    def covers(self, conditions: BaselineKey) -> bool:
        return self.canary in (None, conditions.canary) and self.device in (None, conditions.device)


@dataclass(frozen=True)
class Pause:
    holder: str
    until: float
    reason: str


@dataclass(frozen=True)
class SavedState:
    """What earlier runs left."""

    baselines: list[BaselineRecord]
    leaks: list[LeakRecord]
    incidents: list[Incident]
    """The latest, and all that were never closed."""
    heartbeat: Heartbeat | None
