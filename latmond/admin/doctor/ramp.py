"""`latmond doctor --ramp`: how long each device takes to reach full speed after it has been idle.

Owners send us the result, so it holds no text of theirs: no name of a canary, and no error's message.
"""

import asyncio
import platform
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from latmond import __version__
from latmond.canaries.pool import Pool
from latmond.canaries.warm_up import FULL_SPEED, LIMIT_SECONDS, Run, ramp_seconds, settled_seconds
from latmond.core.units import format_duration
from latmond.engine.budget import memory_shortage, worker_bytes
from latmond.model.devices import DeviceKind, devices_in, kind_of
from latmond.model.probes import BUILT_IN_MODELS, Canary, CanaryError, Failure, Reason
from latmond.model.readings import Quantity, value_of
from latmond.sensors.helper import CHILD_START_SECONDS
from latmond.sensors.once import SensorResults, read_once, sensor_reader
from latmond.sensors.registry import build_sensors
from latmond.settings.load import Loaded
from latmond.settings.plan import plan_canaries, sensor_options

Json = dict[str, Any]
Clocks = list[tuple[float, float]]

_PAUSES = (0.05, 0.5, 2.5)
_TRACE_SECONDS = 0.4
_TOTAL_SECONDS = 27
_CLOCK_SECONDS = 0.01
_CLOCK_SENSORS = ("amdgpu", "ioreport")


def trial(pause: float, runs: Sequence[Run], clocks: Clocks) -> Json:
    """One waking. Each pair in `runs` and `clock_hertz` starts with the seconds since that waking."""
    woke, settled = runs[0].start, settled_seconds(runs[1:] or runs)
    row: Json = {"idle_seconds": pause, "wakeup_seconds": runs[0].seconds}
    if len(runs) > 1:
        row |= {"cold_seconds": runs[1].seconds, "warm_seconds": settled, "ramp_seconds": ramp_seconds(runs)}
    row["runs"] = [[round(run.start - woke, 6), round(run.seconds, 7)] for run in runs]
    if clocks:
        row["clock_hertz"] = [[round(at - woke, 4), hertz] for at, hertz in clocks]
    return row


def summary(row: Json) -> str:
    idle, first = (format_duration(row[key]) for key in ("idle_seconds", "wakeup_seconds"))
    if "ramp_seconds" not in row:
        return f"After {idle} idle, one run took {first}, which is too long to show a ramp."
    warm = row["warm_seconds"]
    if row["ramp_seconds"]:
        text = (
            f"After {idle} idle, it reached full speed ({format_duration(warm)} a run) in "
            f"{format_duration(row['ramp_seconds'])}. Cold, a run took {row['cold_seconds'] / warm:.1f} "
            f"times as long, and the very first took {first}."
        )
    else:
        which = f"its second run; the first took {first}"
        which = which if row["wakeup_seconds"] > FULL_SPEED * warm else "its first run"
        text = f"After {idle} idle, it was at full speed ({format_duration(warm)} a run) from {which}."
    if row["ramp_seconds"] > LIMIT_SECONDS:
        text += f" That is longer than the {format_duration(LIMIT_SECONDS)} that a probe may warm up."
    if megahertz := [hertz / 1e6 for _, hertz in row.get("clock_hertz", ())]:
        text += f" The clock was {megahertz[0]:.0f} MHz at first, and {max(megahertz):.0f} MHz at most."
    return text


async def _wake(pool: Pool, canary: Canary, read: Callable[[], SensorResults]) -> tuple[list[Run], Clocks]:
    """The clock is read only while the model runs, since reading it can keep a GPU awake."""
    clocks: Clocks = []
    trace = asyncio.ensure_future(pool.trace(canary, _TRACE_SECONDS, _TOTAL_SECONDS))
    try:
        while kind_of(canary.device) is DeviceKind.GPU and not trace.done():
            values = (await asyncio.to_thread(read)).values
            if hertz := value_of(values, Quantity.DEVICE_CLOCK, canary.device):
                clocks.append((time.perf_counter(), hertz))
            await asyncio.wait([trace], timeout=_CLOCK_SECONDS)
        return await trace, clocks
    finally:
        trace.cancel()


async def _measure(canary: Canary, read: Callable[[], SensorResults], seconds: float) -> Json:
    pool, row = Pool(), dict[str, Any]()
    try:
        async with asyncio.timeout(seconds):
            probe = await pool.probe(replace(canary, resident=True), _TOTAL_SECONDS, _TOTAL_SECONDS)
            if isinstance(probe, Failure):
                return {"failed": probe.reason}
            row = {"device": probe.device or canary.device, "runtime": probe.runtime, "trials": []}
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                found = trial(pause, *await _wake(pool, canary, read))
                row["trials"].append({"summary": summary(found)} | found)
    except TimeoutError:
        row["failed"] = Reason.TIMEOUT
    except CanaryError as error:
        row["failed"] = error.reason
    finally:
        await pool.keep_only(())
    return row


def measure_ramps(loaded: Loaded, progress: Callable[[str], None] = lambda _: None) -> Json:
    deadline, settings = time.monotonic() + _TOTAL_SECONDS, loaded.settings
    timeout = settings.sample.timeout + (CHILD_START_SECONDS if sys.platform == "darwin" else 0)
    values = read_once(build_sensors(sensor_options(settings)), timeout).values
    gauges = [each for each in build_sensors(sensor_options(settings)) if each.name in _CLOCK_SENSORS]
    canaries = [canary for canary in plan_canaries(loaded) if canary.model in BUILT_IN_MODELS]
    rows = []
    with sensor_reader(gauges, timeout) as read:
        read()  # A Mac's sensor starts a child first, and needs two reads for a clock.
        # The GPU's come first, in case time runs out.
        for canary in sorted(canaries, key=lambda each: kind_of(each.device) is not DeviceKind.GPU):
            progress(f"Measuring {canary.model} on {canary.device}")
            row: Json = {"model": canary.model, "device": canary.device, "backend": canary.backend}
            needed = worker_bytes(canary.backend, canary.device)
            if memory_shortage(values, settings.canary.min_available, needed):
                rows.append(row | {"failed": Reason.UNAVAILABLE})
            else:
                rows.append(row | asyncio.run(_measure(canary, read, deadline - time.monotonic())))
    # The rest of a kernel's release is its builder's own text.
    release = re.split(r"[^\d.]", platform.release())[0]
    return {
        "version": __version__,
        "system": f"{platform.system()} {release} {platform.machine()}",
        "devices": {name: device.model for name, device in devices_in(values).items()},
        "ramps": rows,
    }
