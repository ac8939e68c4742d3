"""Whether the `decode` canary is bound by memory, and how soon a real slowdown is told and withdrawn."""

import asyncio
import math
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.harness import Result, daemon, program, spawned, ticks
from latmond.canaries.pool import Pool
from latmond.core.units import MIB
from latmond.model.probes import Canary
from tests.support.daemon import Daemon

_CALM_SECONDS, _LOAD_SECONDS = 15, 30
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


def _seconds_until(running: Daemon, since: float, holds: Callable[[dict], object]) -> float:
    for _ in ticks(0.5, 180):
        if holds(running.status()["verdict"]):
            return time.monotonic() - since
    return math.inf


def _round(folder: Path) -> Iterator[Result]:
    with ExitStack() as stack:
        log = stack.enter_context((folder / "work.txt").open("w"))
        started = time.monotonic()
        running = stack.enter_context(daemon(folder))
        first = _seconds_until(running, started, lambda verdict: verdict["state"] == "healthy")
        yield Result("First verdict after a first start", f"{first:.0f} s", first <= 30)
        stack.enter_context(spawned(sys.executable, "-c", _WORK, stdout=log))
        time.sleep(_CALM_SECONDS + random.uniform(0, 5))
        if (state := running.status()["verdict"]["state"]) != "healthy":
            sys.exit(f"It was {state} before there was any load.")
        began = time.monotonic()
        with ExitStack() as load:
            for core in os.sched_getaffinity(0):
                # From another session, as under systemd, where the scheduler shields a canary.
                hog = program("stress-ng"), "-q", "--cpu", 1, "--taskset", core
                load.enter_context(spawned(*hog, start_new_session=True))
            named = _seconds_until(
                running, began, lambda v: "stress-ng" in v.get("diagnosis", {}).get("culprit", "")
            )
            time.sleep(max(0, began + _LOAD_SECONDS - time.monotonic()))
        ended = time.monotonic()
        advice = _seconds_until(
            running, ended, lambda v: "Stop" not in v.get("diagnosis", {}).get("advice", "")
        )
        slow = _seconds_until(running, ended, lambda verdict: verdict["state"] == "healthy")
        incidents = running.status()["incidents"]
    rounds = [list(map(float, line.split())) for line in (folder / "work.txt").read_text().splitlines()]
    ratio = statistics.median(s for at, s in rounds if began < at < ended - 1) / statistics.median(
        s for at, s in rounds if at < began
    )
    found = f"{named:.0f} s; the work slowed {ratio:.2f}x"
    yield Result("A real load named, with its culprit", found, named <= 15 and 1.7 <= ratio <= 2.4)
    yield Result("The advice withdrawn after the load ends", f"{advice:.0f} s", advice <= 15)
    yield Result("`Slow` withdrawn", f"{slow:.0f} s", slow <= 30)
    lengths = [round(each.get("ended", math.inf) - each["started"], 1) for each in incidents]
    fits = len(lengths) == 1 and abs(lengths[0] - (ended - began)) <= 10
    yield Result(f"Incidents from {ended - began:.0f} s of load", f"{lengths} s", fits)


def slowdown(folder: Path) -> Iterator[Result]:
    """A loop of work has a core to itself, until a rival comes to each core. Each round is a first start."""
    for count in range(3):
        (fresh := folder / f"round {count}").mkdir()
        yield from _round(fresh)
