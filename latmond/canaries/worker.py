"""What runs inside a worker: load models, and probe them."""

import ctypes
import importlib
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from latmond.canaries.backends import BACKENDS, LoadedModel
from latmond.canaries.warm_up import Run, WarmUp, timed_run
from latmond.core.install import install_command
from latmond.core.text import describe
from latmond.model.probes import Canary, CanaryError, Probe, Reason

TIMED_SECONDS = 0.005
_EXTRAS = BACKENDS.keys() - {"numpy", "vulkan"}
_QOS_CLASS_USER_INITIATED = 0x19

_models: dict[str, LoadedModel] = {}
_warm_ups: dict[str, WarmUp] = {}


def _ask_for_performance_cores() -> None:
    """Only a hint to macOS, so a refusal is no failure."""
    if sys.platform == "darwin":
        ctypes.CDLL(None).pthread_set_qos_class_self_np(_QOS_CLASS_USER_INITIATED, 0)


def loader(canary: Canary) -> Callable[[Canary], LoadedModel]:
    """Imports its runtime."""
    _ask_for_performance_cores()  # First, so that the runtime's threads inherit it.
    try:
        backend = importlib.import_module(f"latmond.canaries.backends.{canary.backend}")
        if hasattr(backend, "__path__"):  # One that takes several files is a folder.
            backend = importlib.import_module(f"{backend.__name__}.backend")
    except ImportError as error:
        detail = f"{canary.backend} cannot be loaded ({describe(error)})"
        if canary.python:
            detail += f" by {canary.python}; install it there, or change the canary's `python`"
        elif isinstance(error, ModuleNotFoundError) and canary.backend in _EXTRAS:
            detail += f"; install the `{canary.backend}` extra with `{install_command(canary.backend)}`"
        else:
            detail += "; install that runtime again, or choose another backend"
        raise CanaryError(Reason.UNAVAILABLE, detail) from error
    found: Callable[[Canary], LoadedModel] = backend.load
    return found


def load(canary: Canary) -> LoadedModel:
    return loader(canary)(canary)


def probe(
    model: LoadedModel, warm_up: WarmUp | None = None, clock: Callable[[], float] = time.perf_counter
) -> Probe:
    """A warm-up, then timed runs. Their mean is the latency, so that a stall counts."""
    warm_up, began = warm_up or WarmUp(), clock()
    wakeup = warm_up.run(model, clock)
    runs, timed = [], 0.0
    while timed < TIMED_SECONDS:
        runs.append(timed_run(model, clock))
        timed += runs[-1].seconds
    model.check()
    warm_up.observe(min(run.seconds for run in runs))
    latency = timed / len(runs)
    # A device's clock that gives more than the host's has wrapped or been reset.
    running = [run.device_seconds for run in runs if run.device_seconds and 0 < run.device_seconds <= timed]
    return Probe(
        latency_seconds=latency,
        wakeup_seconds=wakeup,
        cost_seconds=clock() - began,
        runtime=model.runtime,
        running_seconds=min(latency, sum(running) / len(runs)) if len(running) == len(runs) else None,
        bytes_moved=model.bytes_moved,
        flops=model.flops,
        runtime_memory=model.runtime_memory(),
        device=model.device,
        load_seconds=dict(model.load_seconds),
        operations=dict(model.operations),
        signature=dict(model.signature),
    )


def trace(model: LoadedModel, seconds: float, clock: Callable[[], float] = time.perf_counter) -> list[Run]:
    """Every run from waking on, for that long."""
    runs = [timed_run(model, clock)]
    while runs[-1].end - runs[0].start < seconds:
        runs.append(timed_run(model, clock))
    model.check()
    return runs


def handle(request: dict[str, Any]) -> dict[str, Any]:
    """Answer `{"load": canary}`, `{"probe": name}` or `{"trace": name, "seconds": seconds}`.

    A model that fails is dropped, to be loaded afresh.
    """
    name = request.get("probe") or request.get("trace") or request["load"]["name"]
    try:
        if "load" in request:
            _models[name], _warm_ups[name] = load(Canary(**request["load"])), WarmUp()
            return {}
        if "trace" in request:
            return {"runs": trace(_models[name], request["seconds"])}
        return asdict(probe(_models[name], _warm_ups[name]))
    except Exception as error:  # noqa: BLE001 - runtimes raise what they like
        _models.pop(name, None)
        reason = error.reason if isinstance(error, CanaryError) else Reason.ERROR
        return {"failed": reason, "detail": describe(error)}
