"""latmond beside llama.cpp: what it costs it, and whether its work raises an alert."""

import functools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import psutil
import yaml

from benchmarks.harness import Result, cpu_seconds, daemon, probed, program, spawned, ticks, until_healthy
from latmond.model.alerts import SATURATED
from latmond.workbench.profile.speedup import student
from tests.support import smol
from tests.support.prometheus import Prometheus

_DEPLOY = Path(__file__).parents[1] / "deploy/prometheus"
_SPELL_SECONDS = 5  # One of the daemon's rounds.
_TOKENS = 8


@functools.cache
def _gguf(folder: Path) -> Path:
    """GGUF names a model of your own. Otherwise Ollama converts SmolLM2, and it is quantised."""
    if given := os.environ.get("GGUF"):
        return Path(given)
    (home := folder / "ollama").mkdir()
    return smol.quantised(home)


def _llama_bench(gguf: Path, repeats: int, at_each_run: Callable[[], object] = object) -> list[float]:
    """Its own timing of each run, in seconds."""
    flags = f"-p 0 -n {_TOKENS} -r {repeats} -t {os.cpu_count()} -o json --progress".split()
    command = program("llama-bench"), "-m", gguf, *flags
    with tempfile.TemporaryFile() as report:
        with spawned(*command, stdout=report, stderr=subprocess.PIPE) as bench:
            for line in bench.stderr:
                if b": generation run " in line:
                    at_each_run()
            if bench.wait():
                sys.exit(f"llama-bench failed on {gguf}.")
        report.seek(0)
        return [each / 1e9 for each in json.load(report)[0]["samples_ns"]]


def _is_on(spell: int) -> bool:
    """On, off, off, on: a steady drift favours neither."""
    return spell % 4 in (0, 3)


def cost(folder: Path, minutes: float = 12) -> Iterator[Result]:
    """One llama-bench runs throughout, since two differ by more than the target.

    Off is the daemon stopped by a signal. It starts a round as it resumes, so no spell goes without one.
    """
    gguf = _gguf(folder)
    run_seconds = statistics.median(_llama_bench(gguf, 10))
    spells, began = [], -math.inf

    def switch() -> None:
        nonlocal began
        if new := time.monotonic() - began > _SPELL_SECONDS - run_seconds:
            began = time.monotonic()
        spells.append((spells[-1] if spells else -1) + new)
        (process.resume if _is_on(spells[-1]) else process.suspend)()

    with daemon(folder) as running:
        until_healthy(running)
        process = psutil.Process(running.process.pid)
        before = cpu_seconds(process, children=True)
        try:
            seconds = _llama_bench(gguf, round(60 * minutes / run_seconds), switch)
        finally:
            process.resume()
        spent = cpu_seconds(process, children=True) - before
        probed(running)
    runs = list(zip(spells, seconds, strict=True))
    means = [statistics.mean(s for at, s in runs if at == spell) for spell in range(spells[-1])]
    pairs = [(on, on ^ 1) for on in range(len(means) // 2 * 2) if _is_on(on)]
    logs = [math.log(means[off] / means[on]) for on, off in pairs]
    mean = math.expm1(statistics.mean(logs))
    margin = student(0.95, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    share = spent / sum(s for at, s in runs if _is_on(at))
    found = (
        f"{mean:+.2%} ± {margin:.2%} (95%, {len(logs)} pairs), of {_TOKENS / statistics.median(seconds):.0f}"
        f" tokens a second; latmond took {share:.2%} of a core while on"
    )
    yield Result("llama-bench on every core, with latmond on", found, mean - margin >= -0.02)


def alerts(folder: Path, minutes: float = 15) -> Iterator[Result]:
    """The daemon's default waits, passed on by the shipped rules."""
    config = yaml.safe_load((_DEPLOY / "prometheus.yml").read_text())
    config["rule_files"] = [str(path) for path in _DEPLOY.glob("*.rules.yml")]
    del config["alerting"]
    with smol.llama_server(_gguf(folder), "-t", os.cpu_count()) as server, daemon(folder) as running:
        config["scrape_configs"][0]["static_configs"] = [{"targets": [running.url.removeprefix("http://")]}]
        until_healthy(running)
        with Prometheus(folder, **config) as prometheus, smol.steady_work(server.url) as answered:

            def raised() -> list[str]:
                rows = prometheus.query('max_over_time(ALERTS{alertstate="firing"}[1h])')
                return [labels["alertname"] for labels, _ in rows]

            began = time.monotonic()
            states = [running.status()["verdict"]["state"] for _ in ticks(15, 60 * minutes)]
            shares = ", ".join(f"{state} {states.count(state) / len(states):.0%}" for state in set(states))
            steady = max(b - a for a, b in pairwise([began, *answered, time.monotonic()])) < 60
            probed(running)
            yield Result(
                f"Alerts in {minutes:g} min of llama-server",
                f"{raised() or 0}; {len(answered)} requests; {shares}",
                steady and bool(prometheus.query("latmond_alert")) and not raised(),
            )
            with spawned(program("stress-ng"), "-q", "--cpu", os.cpu_count()):
                taken = next((seconds for seconds in ticks(5, 900) if raised()), math.inf)
                culprits = [labels.get("culprit") for labels, _ in prometheus.query("latmond_alert_info")]
            firing = 'ALERTS{alertstate="firing"}'
            ended = next((seconds for seconds in ticks(5, 900) if not prometheus.query(firing)), math.inf)
            found = f"{raised()} after {taken / 60:.1f} min, naming {culprits}"
            found += f"; it ended {ended / 60:.1f} min after the load"
            yield Result("With stress-ng added", found, raised() == [SATURATED.name] and ended < math.inf)
