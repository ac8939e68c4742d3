"""What the owner can tell the latency detector."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LatencyOptions:
    sensitivity: float = 1.0
    """From 0.25 to 4. At 2, a change half as large raises an alarm."""
    objective_seconds: float | None = None
    max_cv: float | None = None
    """This and the next two are the textbook rules, which are off unless set."""
    max_slope: float | None = None
    max_spike: float | None = None
