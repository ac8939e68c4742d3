"""The real daemon at 50 times its usual rate, under process churn and constant scraping."""

import json
import random
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.harness import Result, Scraper, daemon, probed, ticks
from latmond.core.units import MIB
from tests.support.daemon import get, latmond

_PACE = [
    "--sample.interval",
    "0.1",
    "--canary.interval",
    "0.1",
    "--processes.scan-interval",
    "0.3",
    "--canary.duty",
    "0.5",
]
_FLAT = 0.05


def _churn(folder: Path, done: threading.Event) -> None:
    """Five processes a second, each under a name that was never seen, and large enough to be tracked."""
    rng, alive, shell = random.Random(0), [], shutil.which("sh")
    while not done.wait(0.2):
        (name := folder / f"churn-{rng.getrandbits(32):x}").symlink_to(shell)
        script = f"held=$(printf %{rng.randint(1, 4) * MIB}s x); read line"
        alive.append(subprocess.Popen([name, "-c", script], stdin=subprocess.PIPE))
        name.unlink()
        if len(alive) > 30:
            alive.pop(rng.randrange(len(alive))).communicate()
    for process in alive:
        process.communicate()


def _scrape(url: str, done: threading.Event) -> None:
    scraper = Scraper(url)
    while not done.wait(0.1):
        scraper.scrape()
        if len(scraper.seconds) % 10 == 0:
            for path in ("/", "/api/status"):
                get(url + path).read()


def soak(folder: Path, minutes: float = 30) -> Iterator[Result]:
    """Flat: the last fifth is within 5% of the second fifth, by their medians."""
    (folder := folder / "soak").mkdir()
    rows, done = [], threading.Event()
    with daemon(folder, *_PACE) as running, ExitStack() as stack:
        own = psutil.Process(running.process.pid)
        threads = [
            threading.Thread(target=job, args=(at, done))
            for job, at in ((_churn, folder), (_scrape, running.url))
        ]
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        stack.callback(done.set)
        for _ in ticks(1, 60 * minutes):
            rows.append(
                {
                    "time": time.time(),
                    "daemon, MiB": own.memory_info().rss / MIB,
                    "workers, MiB": sum(each.memory_info().rss for each in running.workers()) / MIB,
                    "descriptors": own.num_fds(),
                    "threads": own.num_threads(),
                    "series": len(running.metrics().series),
                    "database, KiB": (folder / "latmond.db").stat().st_size / 1024,
                }
            )
        errors = [line for line in running.lines() if line["level"] == "error"]
        starts = running.metrics().all("worker_starts_total")
        found = f"{errors or 0}, in {probed(running) / 60 / minutes:.1f} probes a second"
        sound = not errors and set(starts) == {1} and all(thread.is_alive() for thread in threads)
        yield Result("Soak: errors logged", found, sound)
        yield Result("Soak: incidents recorded", f"{sum(running.metrics().all('incidents_total')):.0f}")
    fifth = len(rows) // 5
    for key in list(rows[0])[1:]:
        early, late = (
            statistics.median(row[key] for row in part) for part in (rows[fifth : 2 * fifth], rows[-fifth:])
        )
        yield Result(f"Soak: {key}", f"{early:.1f}, then {late:.1f}", abs(late / early - 1) <= _FLAT)
    lines = [f"{row['time']},{row['daemon, MiB']},{row['workers, MiB']}\n" for row in rows]
    (folder / "own.csv").write_text("".join(["timestamp,daemon_rss_mib,workers_rss_mib\n", *lines]))
    found = [
        json.loads(line) for line in latmond("analyze", "--json", folder / "own.csv").stdout.splitlines()
    ]
    verdicts = [(each["verdict"], each["episodes"]) for each in found]
    yield Result("Soak: `analyze` on its memory", str(verdicts), verdicts == [("healthy", [])] * 2)
