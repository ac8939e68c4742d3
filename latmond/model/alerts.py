"""The alerts that the engine can raise. The messages and the Prometheus rules come from these."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    """The least first."""

    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    def outranks(self, other: "Severity") -> bool:
        return list(Severity).index(self) > list(Severity).index(other)


@dataclass(frozen=True)
class AlertRule:
    name: str
    severity: Severity
    title: str
    waits: float
    """How long its condition must last, as a multiple of `alerts.wait`."""
    muted_by: tuple["AlertRule", ...] = ()
    """It does not start while the condition of one of these holds, since that tells of the same trouble."""
    has_end: bool = True
    """Whether anyone is told when it ends."""
    delay: float = 0
    """For an event, the seconds that it is held back in case what mutes it is seen a moment later."""


_INFO, _WARNING, _CRITICAL = Severity
COLLAPSE = AlertRule("LatmondMemoryCollapse", _CRITICAL, "Memory will run out within seconds.", 0)
EXHAUSTION = AlertRule(
    "LatmondMemoryExhaustionSoon", _CRITICAL, "A leak will use up memory within the hour.", 0.5
)
OOM_KILL = AlertRule("LatmondOomKill", _WARNING, "The kernel killed a process for lack of memory.", 0)
HEADROOM = AlertRule("LatmondLowHeadroom", _WARNING, "The host or a GPU has almost no memory left.", 1)
LEAK = AlertRule("LatmondMemoryLeak", _INFO, "A leak will use up memory within a day.", 15)
SATURATED = AlertRule(
    "LatmondSaturated", _WARNING, "The host is slow, and expected work does not explain it.", 1
)
THERMAL = AlertRule("LatmondThermalThrottling", _WARNING, "Heat is holding the chip back.", 5)
OFF_THE_GPU = AlertRule(
    "LatmondModelOffTheGpu", _WARNING, "Less of a model is on the GPU than used to be.", 4
)
CRASH = AlertRule(
    "LatmondServerCrashed", _WARNING, "An LLM server crashed.", 0, (COLLAPSE, OOM_KILL), delay=10
)
FAILING = AlertRule(
    "LatmondCanaryFailing",
    _WARNING,
    "A canary or an LLM server cannot run, or gives wrong answers.",
    2.5,
    (COLLAPSE, OOM_KILL, HEADROOM, SATURATED),
)
REGRESSION = AlertRule(
    "LatmondSlowerSinceUpgrade", _WARNING, "The host has been slower since an upgrade.", 7.5
)
SENSOR = AlertRule(
    "LatmondSensorDown",
    _WARNING,
    "A sensor fails or hangs, so its readings are missing.",
    5,
    (HEADROOM, SATURATED, FAILING),
)
STORE = AlertRule("LatmondStoreDown", _WARNING, "latmond cannot use its database.", 5)
REBOOT = AlertRule(
    "LatmondUncleanReboot", _WARNING, "The machine froze, crashed or lost its power.", 0, has_end=False
)

RULES = {
    rule.name: rule
    for rule in (
        COLLAPSE,
        EXHAUSTION,
        OOM_KILL,
        HEADROOM,
        LEAK,
        SATURATED,
        THERMAL,
        OFF_THE_GPU,
        CRASH,
        FAILING,
        REGRESSION,
        SENSOR,
        STORE,
        REBOOT,
    )
}
"""Of two that are due at once for the same trouble, the earlier is raised."""


@dataclass(frozen=True)
class Alert:
    """One that fires, or has just ended. Its words change only with its cause or culprit."""

    name: str
    severity: Severity
    group: str
    """The trouble that it tells of, such as `memory` or `speed`. Each has one alert at a time."""
    since: float
    """When the trouble began, in Unix seconds."""
    summary: str
    """Whole sentences, which may hold the names of processes and models."""
    cause: str | None = None
    culprit: str | None = None
    advice: str | None = None
    incident: str | None = None
    """Its ID."""
    replaces: str | None = None
    """The less severe alert for the same trouble, which gets no end of its own."""
    ended: float | None = None
