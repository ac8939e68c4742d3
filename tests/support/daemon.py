"""The real daemon, as a child of the test."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
from prometheus_client.parser import text_string_to_metric_families

LATMOND = [sys.executable, "-m", "latmond"]
FAST = ["--sample.interval", "0.1", "--canary.interval", "0.1", "--canary.duty", "1"]
NO_DISCOVERY = {"LATMOND_LLM_DISCOVER": "off"}
"""Tests and benchmarks contact only servers that they started."""

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url, **headers):
    return _direct.open(urllib.request.Request(url, headers=headers), timeout=20)


def eventually(check, what, seconds=60):
    """The first true value of `check()`. Real processes have no clock to inject, so this polls."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what() if callable(what) else what}"
        time.sleep(0.1)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def latmond(*arguments, env=None):
    """Run a command to its end."""
    env = os.environ | NO_DISCOVERY | (env or {})
    return subprocess.run(
        [*LATMOND, *map(str, arguments)], capture_output=True, text=True, env=env, timeout=120
    )


class Metrics:
    """One scrape. No series may come twice, since Prometheus would refuse it."""

    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        samples = [(s.name.removeprefix("latmond_"), s.labels, s.value) for f in families for s in f.samples]
        self.series = {(name, tuple(sorted(labels.items()))): value for name, labels, value in samples}
        assert len(self.series) == len(samples), "a series is repeated"

    def all(self, name, **labels):
        return [v for (n, have), v in self.series.items() if n == name and set(labels.items()) <= set(have)]

    def one(self, name, **labels):
        """None if it is absent."""
        [value] = self.all(name, **labels) or [None]
        return value


class Daemon:
    def __init__(self, log_file, arguments, env=None, command=LATMOND):
        self.log_file = log_file
        env = os.environ | NO_DISCOVERY | {"LATMOND_WEB_LISTEN_ADDRESS": "127.0.0.1:0"} | (env or {})
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "run", *map(str, arguments)], stderr=log, env=env, cwd=log_file.parent
            )

    def wait_for_start(self):
        eventually(lambda: self.process.poll() is not None or self.logged("started"), "the start")
        self.url = self.logged("started")[0]["url"]

    def lines(self):
        text = self.log_file.read_text()
        assert "Traceback" not in text, text
        assert text.startswith("{") or not text, text
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def logged(self, event):
        return [line for line in self.lines() if line["event"].startswith(event)]

    def metrics(self):
        return Metrics(get(f"{self.url}/metrics").read().decode())

    def status(self):
        return json.load(get(f"{self.url}/api/status"))

    def until(self, check, seconds=60):
        """The first scrape that passes."""
        return eventually(
            lambda: check(found := self.metrics()) and found,
            lambda: f"{self.status()}\n{self.log_file.read_text()}",
            seconds,
        )

    def until_probed(self, more=3, **labels):
        def probes(metrics):
            return min(metrics.all("canary_latency_seconds_count", **labels), default=0)

        before = probes(self.metrics())
        return self.until(lambda metrics: probes(metrics) >= before + more)

    def workers(self):
        """The canaries' children. On a Mac the sensors have some too."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] if "latmond.canaries.worker" in child.cmdline() else []
        return found

    def stop(self):
        """Returns the exit status. Five seconds is what the daemon promises."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(5)
        finally:
            with suppress(ProcessLookupError):
                self.process.kill()
