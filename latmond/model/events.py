"""What the engine gives when something changes. The log, the incidents and the store all read these."""

from dataclasses import dataclass
from enum import StrEnum

from latmond.model.alerts import Alert
from latmond.model.evidence import Evidence
from latmond.model.records import Incident, Kind, MemoryState
from latmond.model.verdicts import Diagnosis, Span, State


class Topic(StrEnum):
    """What a finding can be about without being an incident. An incident's topic is its `Kind`."""

    ALERT = "alert"
    CANARY_STATE = "canary_state"
    CANARY_LEFT_OUT = "canary_left_out"
    COLLAPSE = "collapse"
    SHORTAGE = "shortage"
    PRESSURE = "pressure"
    SENSOR_DOWN = "sensor_down"
    SERVER_DOWN = "server_down"
    SERVER_SLOW = "server_slow"
    SERVER_RESTART = "server_restart"


@dataclass(frozen=True)
class Finding:
    """Something that is true of the machine for a while."""

    topic: Topic | Kind
    subject: str
    evidence: tuple[Evidence, ...] = ()
    diagnosis: Diagnosis | None = None
    size: float | None = None
    """A slowdown ratio, the bytes that a leak holds, or a count of kills or resets."""
    device: str | None = None
    state: State | None = None
    exhaustion_seconds: float | None = None
    span: Span | None = None
    """Where that is known more exactly than from when the finding came and went."""


class Change(StrEnum):
    BEGAN = "began"
    RESUMED = "resumed"
    """It is back so soon that it is the same incident."""
    CHANGED = "changed"
    """Its incident has another cause or culprit, or one more kill or reset."""
    MEASURED = "measured"
    """Only its figures are new."""
    ENDED = "ended"
    STOPPED = "stopped"
    """The daemon stopped, so nothing more is known of it."""


@dataclass(frozen=True)
class Event:
    timestamp: float
    change: Change
    finding: Finding
    memory: MemoryState | None = None
    """As it began, or for a kill or a reset, last before it."""
    incident: Incident | None = None
    """The incident as it stands after this event, if the finding is one."""
    alert: Alert | None = None
    """To be told: it has begun, ended, or is still firing after a restart."""
