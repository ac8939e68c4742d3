"""The demo's processes. Each ends when its input does, and so never outlives the demo."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, NamedTuple

from latmond.core.errors import InputError
from latmond.core.text import describe

HOG, LEAK = "demo_hog.py", "demo_leak.py"

_START_SECONDS = 60
_STOP_SECONDS = 10
_NOT_INHERITED = ("LATMOND_", "NOTIFY_SOCKET", "WATCHDOG_")


class DemoError(Exception):
    """The demo did not show what it set out to."""


@contextmanager
def child(
    script: str, *arguments: object, output: IO[bytes] | int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    # A group of its own keeps Ctrl-C from it. It stays in our session, since the scheduler would shield
    # the canaries from the load of another session.
    process = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name(script), *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)},
        process_group=0,
    )
    try:
        yield process
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_STOP_SECONDS)
        if process.returncode != 0:  # It hangs, or died without stopping what it had started.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _announced(name: str, process: subprocess.Popen[bytes], log: IO[bytes]) -> dict[str, str]:
    """The first line of JSON in which a child gives its `url`."""
    deadline = time.monotonic() + _START_SECONDS
    while True:
        over = process.poll() is not None or time.monotonic() > deadline
        lines = os.pread(log.fileno(), 2**16, 0).decode(errors="replace").splitlines()
        for line in lines:
            with suppress(ValueError, TypeError):
                if "url" in (said := dict(json.loads(line))):
                    return said
        if over:
            raise InputError(f"the demo's {name} did not start: {lines[-1] if lines else 'it said nothing'}")
        time.sleep(0.05)


class StandIn(NamedTuple):
    url: str
    log: str
    process: subprocess.Popen[bytes]

    def advance(self) -> None:
        """The first call starts its chat, and the second loses its cache."""
        assert self.process.stdin
        with suppress(BrokenPipeError):  # If it has died, the stage is missed and says so.
            os.write(self.process.stdin.fileno(), b"\n")


@contextmanager
def stand_in(interval: float) -> Iterator[StandIn]:
    with tempfile.TemporaryFile() as output, child("demo_server.py", interval, output=output) as process:
        said = _announced("stand-in server", process, output)
        yield StandIn(said["url"], said["log"], process)


@contextmanager
def daemon(interval: float, server: StandIn) -> Iterator[str]:
    """The URL of a real daemon. Its intervals are short, and its thresholds are the defaults."""
    flags = {
        "web.listen-address": "127.0.0.1:0",
        "sample.interval": interval,
        "canary.interval": interval,
        "canary.duty": 1,
        "processes.scan-interval": 3 * interval,
        "processes.names": f"{HOG},{LEAK}",
        "llm.discover": "off",
        "llm.name": "stand-in",
        "llm.url": server.url,
        "llm.log": server.log,
        "llm.mode": "passive",
        "llm.interval": 1,
    }
    arguments = (f"--{name}={value}" for name, value in flags.items())
    with (
        tempfile.TemporaryFile() as log,
        child("demo_daemon.py", *arguments, output=log) as process,
    ):
        yield _announced("daemon", process, log)["url"]


def status_at(url: str) -> dict[str, Any]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"{url}/api/status", timeout=20) as reply:
            return dict(json.load(reply))
    except (OSError, HTTPException) as error:
        raise DemoError(f"The daemon stopped answering: {describe(error)}.") from error
