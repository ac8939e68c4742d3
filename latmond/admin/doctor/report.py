"""Runs every sensor and canary once, and explains what is missing."""

import asyncio
import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from latmond import __version__
from latmond.admin.doctor import Finding
from latmond.admin.doctor.apple import apple_advice, hidden_servers, neural_engine_tops
from latmond.admin.doctor.linux import linux_advice
from latmond.admin.doctor.llm import examine_llms, watched
from latmond.canaries.pool import Pool
from latmond.core.install import install_command
from latmond.core.text import describe
from latmond.engine.budget import memory_shortage, worker_bytes
from latmond.export.status import device_rows
from latmond.llm.discovery import local_servers
from latmond.model.devices import FIRST_GPU, DeviceKind, devices_in, kind_of
from latmond.model.probes import BUILT_IN_MODELS, Canary, Failure, Probe, Reason
from latmond.model.readings import Sample, UnavailableError, Values
from latmond.sensors.amd.npu import list_npus
from latmond.sensors.helper import CHILD_START_SECONDS, ChildLink, Connect
from latmond.sensors.once import DeadlineThread, read_once
from latmond.sensors.registry import build_sensors
from latmond.settings.load import Loaded
from latmond.settings.model import Settings
from latmond.settings.plan import plan_canaries, plan_llms, procfs_of, sensor_options

Json = dict[str, Any]

_RATE_SECONDS = 0.25
_TIMEOUT_SECONDS = 10
_USUAL_FIX = "Check the runtime's installation, and the canary's settings."
_FIXES = {
    Reason.TIMEOUT: "If it was compiling, raise `canary.load_timeout`; else see the kernel's log.",
    Reason.CRASHED: "Look for an out-of-memory kill or a driver fault in the kernel's log.",
    Reason.BAD_MODEL: "Check the file, and the canary's `axes`.",
    Reason.WRONG_DEVICE: "Use a model that the device can run whole, or check its runtime's installation.",
    Reason.WRONG_OUTPUT: "If the model samples, set `verify = false`; else suspect the driver.",
    Reason.NON_FINITE: "Try the model on the CPU. If it works there, suspect the driver.",
}


async def _run_canaries(
    canaries: list[Canary], settings: Settings, values: Values, progress: Callable[[str], None]
) -> dict[Canary, Probe | Failure]:
    outcomes: dict[Canary, Probe | Failure] = {}
    for canary in canaries:
        needed = worker_bytes(canary.backend, canary.device)
        if shortage := memory_shortage(values, settings.canary.min_available, needed):
            fix = "free some, or lower `canary.min_available`"
            outcomes[canary] = Failure(Reason.UNAVAILABLE, f"{shortage}; {fix}")
            continue
        progress(f"Running {canary.name} on {canary.device}")
        pool = Pool()  # One for each canary, so that another's back-off cannot be taken for its failure.
        outcomes[canary] = await pool.probe(canary, settings.canary.timeout, settings.canary.load_timeout)
        await pool.keep_only(())
    return outcomes


def _sensor_row(name: str, outcome: Sample | Exception) -> Json:
    if isinstance(outcome, Sample):
        return {"sensor": name, "state": "ok", "series": len(outcome.readings)}
    state = "absent" if isinstance(outcome, UnavailableError) else "failed"
    return {"sensor": name, "state": state, "why": describe(outcome)}


def _canary_row(canary: Canary, outcome: Probe | Failure) -> Json:
    row: Json = {"canary": canary.name, "device": canary.device, "backend": canary.backend}
    if isinstance(outcome, Failure):
        return row | {"state": "failed", "reason": outcome.reason, "why": outcome.detail}
    row |= {"state": "ok", "latency_seconds": outcome.latency_seconds, "runtime": outcome.runtime}
    facts = {key: getattr(outcome, key) for key in ("device", "load_seconds", "operations", "signature")}
    return row | {key: value for key, value in facts.items() if value}


def _moved(canaries: Mapping[Canary, Probe | Failure]) -> Iterator[Finding]:
    for canary, outcome in canaries.items():
        ran_on = outcome.device if isinstance(outcome, Probe) else None
        if ran_on not in (None, canary.device) and canary.compute_units != "all":
            yield Finding(
                "note",
                f"Core ML runs {canary.name} on {ran_on}, not {canary.device}, and its label says so.",
                "The Neural Engine takes only fp16 models with fixed shapes and enough work.",
            )


def _failures(sensors: list[Json], canaries: Mapping[Canary, Probe | Failure]) -> Iterator[Finding]:
    for row in sensors:
        if row["state"] == "failed":
            fix = "Check that file or driver. If it works, send us `latmond doctor --capture FILE`."
            yield Finding("problem", f"The {row['sensor']} sensor fails: {row['why']}.", fix)
    failed: dict[tuple[str, Failure], list[str]] = {}
    for canary, outcome in canaries.items():
        if isinstance(outcome, Failure):
            failed.setdefault((canary.device, outcome), []).append(canary.name)
    for (device, failure), names in failed.items():
        why, fix = failure.detail, _FIXES.get(failure.reason or Reason.ERROR, _USUAL_FIX)
        if failure.reason is Reason.UNAVAILABLE and "; " in why:  # Such a message ends with its own fix.
            why, _, advice = why.rpartition("; ")
            fix = f"{advice[:1].upper()}{advice[1:]}."
        yield Finding("problem", f"{' and '.join(names)} cannot run on {device}: {why.rstrip('.')}.", fix)


def _unwatched(devices: Iterable[str], canaries: list[Canary], on_mac: bool) -> Iterator[Finding]:
    guide, extra, package = (
        ("mac", "coreml", "coremltools") if on_mac else ("strix-halo", "onnx", "onnxruntime")
    )
    for name in devices:
        if kind_of(name) is DeviceKind.NPU and all(canary.device != name for canary in canaries):
            yield Finding("note", f"No canary runs on {name}: they are opt-in.", f"See docs/{guide}.md.")
    if not importlib.util.find_spec(package) and all(canary.backend != extra for canary in canaries):
        fix = f"Run `{install_command(extra)}`."
        yield Finding("note", f"The `{extra}` extra is not installed. Only its own canaries need it.", fix)


def _host(settings: Settings, values: Values, on_mac: bool) -> tuple[Mapping[str, float], list[Finding]]:
    """Rated TOPS by device, and advice."""
    if on_mac:
        return neural_engine_tops(values), list(apple_advice(values, platform.machine()))
    tops = {npu.name: npu.rated_tops for npu in list_npus(settings.path.sysfs) if npu.rated_tops}
    return tops, list(linux_advice(sensor_options(settings), values))


def examine(
    loaded: Loaded,
    progress: Callable[[str], None] = lambda _: None,
    system: str = sys.platform,
    connect: Connect = ChildLink,
) -> Json:
    settings, canaries, on_mac = loaded.settings, list(plan_canaries(loaded)), system == "darwin"
    built = build_sensors(sensor_options(settings), system, connect)
    timeout = settings.sample.timeout + (CHILD_START_SECONDS if on_mac else 0)
    values, outcomes = read_once(built, timeout, _RATE_SECONDS)
    sensors, devices = [_sensor_row(*each) for each in outcomes.items()], device_rows(values)
    try:
        with DeadlineThread(_TIMEOUT_SECONDS) as thread:
            tops, findings = thread.call(lambda: _host(settings, values, on_mac))
    except TimeoutError as error:
        tops, findings = {}, [Finding("problem", f"A device's files hang: {error}.", "See the kernel's log.")]
    for row in devices:
        row |= {"rated_tops": tops[row["device"]]} if row["device"] in tops else {}
    # If the sensors see a GPU that got no canary, running one shows why it got none.
    present, probed = sorted(devices_in(values)), {canary.device for canary in canaries}
    if settings.canary.gpu == "auto" and FIRST_GPU in present and FIRST_GPU not in probed:
        backend = "mlx" if on_mac else "vulkan"
        canaries += [Canary(model, backend, FIRST_GPU, model) for model in BUILT_IN_MODELS]
    probes = asyncio.run(_run_canaries(canaries, settings, values, progress))
    findings += [*_failures(sensors, probes), *_moved(probes), *_unwatched(present, canaries, on_mac)]
    servers = local_servers(procfs := procfs_of(settings))
    llms, costs = asyncio.run(examine_llms(watched(servers, plan_llms(loaded), settings.llm, procfs)))
    findings += costs
    if on_mac:
        findings += hidden_servers(servers, os.geteuid())
    return {
        "version": __version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "devices": devices,
        "sensors": sensors,
        "canaries": [_canary_row(*each) for each in probes.items()],
        "llms": llms,
        "findings": [
            each._asdict() for each in sorted(findings, key=lambda each: each.severity != "problem")
        ],
    }
