"""Whether the `decode` canary is bound by memory, and how soon a real slowdown is caught."""

import asyncio
import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import Result, daemon, program, spawned, ticks, until_healthy
from latmond.canaries.pool import Pool
from latmond.core.units import MIB
from latmond.model.probes import Canary

_CALM_SECONDS = 15
_WORK = """
import time
while True:
    began = time.monotonic()
    sum(range(10_000_000))
    print(began, time.monotonic() - began, flush=True)
"""


async def _bandwidths() -> list[tuple[float, ...]]:
    pool, canary = Pool(), Canary("decode", "numpy", "cpu", "decode")
    data, pairs = np.ones(128 * MIB // 8, np.uint64), []
    for _ in range(60):
        probe = await pool.probe(canary, 10, 60)
        times = []
        for read in (data.max, data.max, data.sum, data.view(np.uint8).max):
            began = time.perf_counter()
            read()
            times.append(time.perf_counter() - began)
        pairs.append((probe.bytes_moved / probe.latency_seconds, *(data.nbytes / each for each in times)))
    await pool.keep_only(())
    return pairs


def bandwidth(_: Path) -> Iterator[Result]:
    """The peer is the fastest of a few ways to read."""
    ours, *reads = (statistics.median(each) / 1e9 for each in zip(*asyncio.run(_bandwidths()), strict=True))
    plain = max(reads)
    found = f"{ours:.1f} GB/s; a plain read of 128 MiB {plain:.1f} GB/s, {ours / plain:.0%}"
    yield Result("The CPU's decode canary", found, ours >= 0.8 * plain)


def _caught(folder: Path) -> tuple[float, float, str]:
    """The seconds that it took, the work's slowdown, and the verdict."""
    with ExitStack() as stack:
        log = stack.enter_context((folder / "work.txt").open("w"))
        running = stack.enter_context(daemon(folder))
        until_healthy(running)
        stack.enter_context(spawned(sys.executable, "-c", _WORK, stdout=log))
        time.sleep(_CALM_SECONDS)
        if (state := running.status()["verdict"]["state"]) != "healthy":
            sys.exit(f"It was {state} before there was any load.")
        began = time.monotonic()
        for core in os.sched_getaffinity(0):
            # From another session, as under systemd, where the scheduler shields a canary.
            hog = program("stress-ng"), "-q", "--cpu", 1, "--taskset", core
            stack.enter_context(spawned(*hog, start_new_session=True))
        polls = ((seconds, running.status()) for seconds in ticks(1, 120))
        taken, status = next((p for p in polls if p[1]["verdict"]["state"] == "saturated"), (math.inf, None))
    rounds = [list(map(float, line.split())) for line in (folder / "work.txt").read_text().splitlines()]
    calm, slow = (statistics.median(s for at, s in rounds if (at > began) == late) for late in (False, True))
    if not status:
        return taken, slow / calm, "never"
    signals = sorted({signal for canary in status["canaries"] for signal in canary.get("signals", ())})
    culprit = status["verdict"]["diagnosis"].get("culprit")
    return taken, slow / calm, f"by {' and '.join(signals)}, naming {culprit}"


def slowdown(folder: Path) -> Iterator[Result]:
    """A loop of work has a core to itself, until a rival comes to each core."""
    for _ in range(3):
        taken, ratio, how = _caught(folder)
        found = f"{taken:.0f} s, {how}; the work slowed {ratio:.2f}x"
        yield Result("A real slowdown to `saturated`", found, taken <= 45 and 1.7 <= ratio <= 2.4)
