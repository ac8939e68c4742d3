"""This machine as a device, measured by the canaries."""

import asyncio
import math
import os
import statistics
import sys
import time

import psutil

from latmond.canaries.pool import Pool
from latmond.core.errors import InputError
from latmond.core.units import MIB
from latmond.model.devices import CPU, FIRST_GPU
from latmond.model.probes import Canary, Failure
from latmond.model.readings import Quantity, Values, value_of
from latmond.sensors.host.system import sysctl
from latmond.workbench.predict.devices import DeviceSpec

_SECONDS, _LEAST_PROBES, _TIMEOUT = 0.7, 4, 60
_MOST_WORKERS, _WORKER_BYTES = 8, 400 * MIB
"""Eight cores fill the memory bus of a desktop. A worker needs about half of these bytes."""


def _performance_cores() -> int | None:
    """None unless this is a Mac. A model's threads wait for each other, so efficiency cores add nothing."""
    count = sysctl("hw.perflevel0.physicalcpu") if sys.platform == "darwin" else None
    return int(count) if count else None


def usable_cores(values: Values) -> int:
    """Physical ones, as llama.cpp uses, within this process's affinity and its cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    quota = value_of(values, Quantity.CGROUP_CPU_LIMIT) or math.inf
    cores = _performance_cores() or psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return max(1, int(min(cores, allowed, quota)))


async def _probe(pool: Pool, canary: Canary) -> float:
    """Bytes a second for `decode`, and FLOPs a second for `prefill`."""
    probe = await pool.probe(canary, _TIMEOUT, _TIMEOUT)
    if isinstance(probe, Failure):
        hint = "" if canary.device == CPU else "; --device host-cpu measures the CPU"
        raise InputError(f"cannot measure {canary.device}: {probe.detail}{hint}")
    work = probe.bytes_moved if canary.model == "decode" else probe.flops
    assert work
    return work / (probe.running_seconds or probe.latency_seconds)


async def _rate(pool: Pool, canary: Canary) -> float:
    rates: list[float] = []
    end = time.monotonic() + _SECONDS
    while len(rates) < _LEAST_PROBES or time.monotonic() < end:
        rates.append(await _probe(pool, canary))
    return statistics.median(rates)


async def _measure(backend: str, device: str, workers: int) -> list[float]:
    """A pool runs one probe at a time on one thread, so each core gets a pool, and they run together."""
    pools, totals = [Pool() for _ in range(workers)], []
    try:
        for model in ("decode", "prefill"):
            canary = Canary(model, backend, device, model)
            await asyncio.gather(*(_probe(pool, canary) for pool in pools))  # All load before any is timed.
            totals.append(sum(await asyncio.gather(*(_rate(pool, canary) for pool in pools))))
    finally:
        await asyncio.gather(*(pool.keep_only(()) for pool in pools))
    return totals


def measure_host(values: Values, free_bytes: float | None, gpu_backend: str | None) -> DeviceSpec:
    """The GPU through that backend, or else all of the CPU's cores."""
    if free_bytes is not None and free_bytes < _WORKER_BYTES:
        raise InputError("too little memory is free to measure this machine; name a device with --device")
    if gpu_backend:
        bandwidth, flops = asyncio.run(_measure(gpu_backend, FIRST_GPU, 1))
        note = f"Measured on {FIRST_GPU} with {gpu_backend}."
        note += " A tuned runtime can read a prompt several times faster."
    else:
        cores = usable_cores(values)
        workers = min(cores, _MOST_WORKERS, int((free_bytes or _WORKER_BYTES) // _WORKER_BYTES))
        bandwidth, flops = asyncio.run(_measure("numpy", CPU, workers))
        # On a Mac, numpy multiplies on a matrix unit that a cluster's cores share, so more cores add little.
        if sys.platform != "darwin":
            flops *= cores / workers
        note = f"Measured on {workers} of {cores} CPU cores at once. Other load lowers the figures."
    return DeviceSpec(name="host", bandwidth_gb_per_second=bandwidth / 1e9, tflops=flops / 1e12, note=note)
