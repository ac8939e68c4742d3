"""The `[detect]` section."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from latmond.core.units import format_duration, parse_duration
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.settings.kinds import Kind, Section, bounded

_MAX_OBJECTIVES = 64


def _objective(name: str, value: object) -> float:
    if isinstance(value, str):
        value = parse_duration(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-6 <= value <= 3600:
        raise ValueError(f"expected a duration from 1 µs to 1 h for {name}")
    return value


def _objectives(value: object) -> dict[str, float]:
    if isinstance(value, str) and all("=" in part for part in value.split(",")):
        value = dict(re.split(r"\s*=\s*", part.strip(), maxsplit=1) for part in value.split(","))
    if not isinstance(value, dict) or len(value) > _MAX_OBJECTIVES:
        raise ValueError(f"expected up to {_MAX_OBJECTIVES} objectives, as in decode=20ms,gpu0/prefill=5ms")
    return {name: _objective(name, each) for name, each in value.items()}


def _show(objectives: Mapping[str, float]) -> str:
    return ",".join(f"{name}={format_duration(seconds)}" for name, seconds in objectives.items())


Objectives = Annotated[dict[str, float], BeforeValidator(_objectives), Kind("table", _show)]
Sensitivity = Annotated[float, *bounded(0.25, 4)]
Threshold = Annotated[float, *bounded(0.001, 1000)]


class Detect(Section):
    sensitivity: Sensitivity = 1.0
    """How small a slowdown raises an alarm. At 2, half the usual one does; at 0.5, it takes twice that."""
    objectives: Objectives = Field(default={})
    """Latencies that canaries must keep under any load, such as `decode=20ms,gpu0/prefill=5ms`."""
    max_cv: Threshold | None = None
    """If set, raises an alarm when the standard deviation exceeds this share of the mean, such as 0.3."""
    max_slope: Threshold | None = None
    """If set, raises an alarm when recent probes rise by more than this share of their mean, such as 0.1."""
    max_spike: Threshold | None = None
    """If set, raises an alarm when a probe takes this many times the mean, such as 2."""

    def options(self, canary: str = "", device: str = "") -> LatencyOptions:
        objective = self.objectives.get(f"{device}/{canary}") or self.objectives.get(canary)
        return LatencyOptions(self.sensitivity, objective, self.max_cv, self.max_slope, self.max_spike)
