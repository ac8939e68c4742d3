"""What the settings ask of the layers below: which canaries run, and how sensors read."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from latmond.canaries.backends.coreml.compute_units import UNITS
from latmond.canaries.backends.onnx import providers
from latmond.canaries.defaults import gpu_backend
from latmond.core.text import clean
from latmond.llm.target import LlmTarget
from latmond.model.devices import CPU, FIRST_GPU, DeviceKind, kind_of
from latmond.model.probes import BUILT_IN_MODELS, Canary
from latmond.sensors.options import SensorOptions
from latmond.settings.canary import ExtraCanary
from latmond.settings.load import Loaded
from latmond.settings.model import Settings

NPU_INTERVAL = 60.0


def _wanted(settings: Settings) -> Iterator[tuple[ExtraCanary, bool]]:
    """Each device's own pair, then the owner's; and whether it is only a guess that the host can run it."""
    options = settings.canary
    automatic = options.gpu == "auto"
    for device, backend, optional in (
        (CPU, options.cpu, False),
        (FIRST_GPU, gpu_backend(settings.path.sysfs) if automatic else options.gpu, automatic),
    ):
        if backend and backend != "off":
            yield ExtraCanary(backend=backend, device=device), optional
    yield from ((extra, False) for extra in settings.canaries)


def _reach(device: str, units: str | None) -> set[str]:
    """The devices that a canary may come to be labelled with, on each of which its name must be free."""
    return set(UNITS[units].devices) if units else {device}


def _name(extra: ExtraCanary, model: str, earlier: Collection[Canary]) -> str:
    reach = _reach(extra.on_device, extra.on_units)
    taken = {other.name for other in earlier if reach & _reach(other.device, other.compute_units)}
    names = [stem := clean(Path(model).stem), f"{extra.backend}-{stem}"]
    if extra.on_units:
        names.append(f"{extra.backend}-{extra.on_units}-{stem}")
    return next((name for name in names if name not in taken), names[-1])


def _canary(extra: ExtraCanary, model: str, earlier: Collection[Canary]) -> Canary:
    device = extra.on_device
    provider = extra.provider or providers.DEFAULT_FOR[kind_of(device)] if extra.backend == "onnx" else None
    # A second process that holds ROCm open pins an idle Strix Halo at 100% busy and 25 W more.
    on_rocm = provider in (providers.MIGRAPHX, providers.ROCM)
    return Canary(
        extra.name or _name(extra, model, earlier),
        extra.backend,
        device,
        model,
        provider=provider,
        provider_options=extra.provider_options,
        axes=extra.axes,
        compute_units=extra.on_units,
        python=str(extra.python) if extra.python else None,
        verify=extra.verify,
        wake=extra.wake,
        resident=not on_rocm if extra.resident is None else extra.resident,
    )


def _clash(canary: Canary, other: Canary) -> str | None:
    if canary.device != other.device:
        shared = _reach(canary.device, canary.compute_units) & _reach(other.device, other.compute_units)
        if shared and other.name == canary.name:
            return f"two canaries are named {canary.name}, and Core ML may put both on {min(shared)}"
        return None
    if replace(other, name=canary.name) == canary:
        return f"{canary.name} repeats {other.name} on {canary.device}"
    if other.name == canary.name:
        return f"two canaries on {canary.device} are named {canary.name}"
    if other.backend == canary.backend and (other.python, other.resident) != (canary.python, canary.resident):
        return f"{other.name} and {canary.name} share a worker, so they need the same `python` and `resident`"
    return None


def plan_llms(loaded: Loaded) -> list[LlmTarget]:
    one, several = loaded.settings.llm, loaded.settings.llms
    alone = {"llm.discover", "llm.interval", "llm.log", *(["llm.name"] if one.log else [])}
    if not one.url and (given := sorted(k for k in loaded.origins.keys() - alone if k.startswith("llm."))):
        raise loaded.error(given[0], "needs llm.url as well")
    if not all(each.url or (each.log and each.name) for each in several):
        raise loaded.error("llms", "each needs a `url`, or a `log` and a `name`")
    targets = [
        *([one.target()] if one.url or one.log else []),
        *(each.target(listed=True) for each in several),
    ]
    for at, target in enumerate(targets):
        for other in targets[:at]:
            if target.log and other.log == target.log:
                raise loaded.error("llms", f"{target.log} is the log of two servers")
            if target.url and (other.url, other.model) == (target.url, target.model):
                raise loaded.error("llms", f"{target.url} is watched twice")
            if other.name == target.name:
                raise loaded.error("llms", f"two servers are called {target.name}; give each a `name`")
    return targets


def plan_canaries(loaded: Loaded) -> dict[Canary, float]:
    """Each canary, with the interval asked for."""
    settings, plan = loaded.settings, dict[Canary, float]()
    for extra, optional in _wanted(settings):
        for model in (extra.model,) if extra.model else BUILT_IN_MODELS:
            canary = _canary(extra, model, plan)
            if clash := next(filter(None, (_clash(canary, other) for other in plan)), None):
                raise loaded.error("canaries", clash)
            canary = replace(canary, optional=optional, cache_dir=str(settings.state_dir / "models"))
            usual = NPU_INTERVAL if kind_of(canary.device) is DeviceKind.NPU else settings.canary.interval
            plan[canary] = extra.interval or usual
    targets = plan_llms(loaded)
    of_llms = [canary for target in targets for canary in target.canaries]
    names_of_llms = {canary.name for canary in of_llms} | {f"{target.name}-requests" for target in targets}
    if taken := names_of_llms & {canary.name for canary in plan}:
        raise loaded.error("canaries", f"{min(taken)} is the name of an LLM server's canary")
    known = {key for c in (*plan, *of_llms) for key in (c.name, f"{c.device}/{c.name}")}
    # Where a server's model runs is known only once it has been probed.
    anywhere = {c.name for target in targets if target.local and not target.device for c in target.canaries}
    asked = settings.detect.objectives.keys()
    if unknown := sorted(key for key in asked - known if key.rpartition("/")[2] not in anywhere):
        placed = {key for key in known if "/" in key and key.rpartition("/")[2] not in anywhere}
        names = ", ".join(sorted(placed | anywhere)) or "none"
        raise loaded.error("detect.objectives", f"no canary is called {unknown[0]}; there are {names}")
    return plan


def missing_files(loaded: Loaded) -> Iterator[str]:
    for canary in plan_canaries(loaded):
        fails = f"The canary {canary.name} on {canary.device} will fail until"
        if canary.model not in BUILT_IN_MODELS and not os.access(canary.model, os.R_OK):
            yield f"{fails} its model, {canary.model}, exists and can be read."
        if canary.python and not shutil.which(canary.python):
            yield f"{fails} its python, {canary.python}, exists and can be run."


def setting_warnings(loaded: Loaded) -> Iterator[str]:
    """What is wrong, and yet stops no more than one canary or server."""
    yield from loaded.warnings
    yield from missing_files(loaded)
    for target in plan_llms(loaded):
        if target.key_error:
            yield f"The server {target.name} cannot be watched without its key: {target.key_error}."


def procfs_of(settings: Settings) -> Path | None:
    return None if sys.platform == "darwin" else settings.path.procfs


def sensor_options(settings: Settings) -> SensorOptions:
    processes = settings.processes
    names = (*processes.names, *processes.workloads)
    return SensorOptions(
        settings.path.procfs, settings.path.sysfs, processes.top, names, processes.scan_interval
    )
