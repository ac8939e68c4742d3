"""What runs inside a worker: load models, and probe them."""

import importlib
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from latmond.canaries.backends import BACKENDS, LoadedModel
from latmond.core.install import install_command
from latmond.core.text import describe
from latmond.model.probes import Canary, CanaryError, Probe, Reason

TIMED_SECONDS = 0.005
_EXTRAS = BACKENDS.keys() - {"numpy", "vulkan"}

_models: dict[str, LoadedModel] = {}


def loader(canary: Canary) -> Callable[[Canary], LoadedModel]:
    """Imports its runtime."""
    try:
        backend = importlib.import_module(f"latmond.canaries.backends.{canary.backend}")
        if hasattr(backend, "__path__"):  # One that takes several files is a folder.
            backend = importlib.import_module(f"{backend.__name__}.backend")
    except ImportError as error:
        detail = f"{canary.backend} cannot be loaded ({describe(error)})"
        if canary.python:
            detail += f" by {canary.python}"
        elif isinstance(error, ModuleNotFoundError) and canary.backend in _EXTRAS:
            detail += f"; install the `{canary.backend}` extra with `{install_command(canary.backend)}`"
        raise CanaryError(Reason.UNAVAILABLE, detail) from error
    found: Callable[[Canary], LoadedModel] = backend.load
    return found


def load(canary: Canary) -> LoadedModel:
    return loader(canary)(canary)


def probe(model: LoadedModel, clock: Callable[[], float] = time.perf_counter) -> Probe:
    """One wake-up run, then timed runs. Their mean is the latency, so that a stall counts."""
    began = clock()
    model.run()
    awake = ended = clock()
    runs = []
    while ended - awake < TIMED_SECONDS:
        runs.append(model.run())
        ended = clock()
    model.check()
    latency = (ended - awake) / len(runs)
    # A device's clock that gives more than the host's has wrapped or been reset.
    running = [seconds for seconds in runs if seconds is not None and 0 < seconds <= ended - awake]
    return Probe(
        latency_seconds=latency,
        wakeup_seconds=awake - began,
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


def handle(request: dict[str, Any]) -> dict[str, Any]:
    """Answer `{"load": canary}` or `{"probe": name}`. A model that fails is dropped, to be loaded afresh."""
    name = request.get("probe") or request["load"]["name"]
    try:
        if "load" in request:
            _models[name] = load(Canary(**request["load"]))
            return {}
        return asdict(probe(_models[name]))
    except Exception as error:  # noqa: BLE001 - runtimes raise what they like
        _models.pop(name, None)
        reason = error.reason if isinstance(error, CanaryError) else Reason.ERROR
        return {"failed": reason, "detail": describe(error)}
