"""What a canary is, and what running it gives."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

BUILT_IN_MODELS = ("decode", "prefill")
ARCHITECTURES = ("transformer", "mamba", "mamba2", "rwkv", "s4d", "s5")
"""One decoding step of each, which the workbench runs on numpy and MLX."""


class Reason(StrEnum):
    """Why a probe failed."""

    TIMEOUT = "timeout"
    CRASHED = "crashed"
    UNAVAILABLE = "unavailable"
    BAD_MODEL = "bad_model"
    WRONG_DEVICE = "wrong_device"
    WRONG_OUTPUT = "wrong_output"
    NON_FINITE = "non_finite"
    ERROR = "error"


class CanaryError(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class PlannedCanary:
    """A canary as the engine knows it: without paths or URLs, for which `digest` stands."""

    name: str
    backend: str
    device: str
    built_in: str | None = None
    """Its model, if that is one of `BUILT_IN_MODELS`."""
    digest: str = ""
    only_failures: bool = False
    """It is never probed, so it has nothing to show unless its LLM server is down."""
    wake: bool = field(default=False, compare=False)
    resident: bool = field(default=True, compare=False)
    optional: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Canary:
    """What to run, and where. Two that are equal share a baseline."""

    name: str
    backend: str
    device: str
    model: str
    """A built-in model's name, or a file's absolute path."""
    provider: str | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    axes: Mapping[str, int] = field(default_factory=dict, hash=False)
    compute_units: str | None = None
    python: str | None = None
    verify: bool = True
    wake: bool = field(default=False, compare=False)
    resident: bool = field(default=True, compare=False)
    """Whether its worker stays between probes."""
    cache_dir: str = field(default="", compare=False)
    optional: bool = field(default=False, compare=False)
    """Nobody asked for it by name, so it is no failure when the host turns out to lack its device."""

    @property
    def workload(self) -> tuple[object, ...]:
        return self.backend, self.model, self.provider, self.provider_options, self.axes, self.compute_units

    def planned(self) -> PlannedCanary:
        return PlannedCanary(
            self.name,
            self.backend,
            self.device,
            self.model if self.model in BUILT_IN_MODELS else None,
            digest(*self.workload, self.python, self.verify),
            wake=self.wake,
            resident=self.resident,
            optional=self.optional,
        )


@dataclass(frozen=True)
class Probe:
    latency_seconds: float
    """The mean of the timed runs."""
    wakeup_seconds: float | None
    cost_seconds: float
    """All the time that the probe took, for the duty budget."""
    runtime: str
    running_seconds: float | None = None
    """The part of the latency spent running, where the device's own clock tells. The rest is waiting."""
    bytes_moved: float | None = None
    flops: float | None = None
    runtime_memory: Mapping[str, float] = field(default_factory=dict)
    """What the runtime says that its whole worker holds, by kind."""
    device: str | None = None
    """Where it really ran, if the runtime chooses that."""
    load_seconds: Mapping[str, float] = field(default_factory=dict)
    """By phase: load, first_run and reload."""
    operations: Mapping[str, int] = field(default_factory=dict)
    """How many of the model's operations the runtime plans for each device."""
    signature: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """`inputs` and `outputs`, each with its name, dtype and shape."""


def recipes(canary: Canary, probe: Probe, device_models: Iterable[str], *variant: str) -> dict[str, str]:
    """For each model of device, a digest of the work. It keys stored baselines, so it must not change.

    It covers paths, and so is made outside the engine, which then takes the one for the device that was used.
    """
    work = *canary.workload, probe.signature, probe.bytes_moved, probe.flops
    return {model: digest(*work, model, *variant) for model in device_models}


@dataclass(frozen=True)
class Failure:
    reason: Reason | None
    """None when nothing was tried, because an earlier failure's back-off still lasts."""
    detail: str
