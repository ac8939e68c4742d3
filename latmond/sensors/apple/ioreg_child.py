"""Runs `ioreg`, and answers with the few properties of the GPU and its clients that are used."""

import os
import plistlib
import re
import select
import subprocess
import time
from contextlib import suppress
from typing import Any

from latmond.children.child import answering
from latmond.core.units import MIB
from latmond.model.readings import UnavailableError

PATH_VARIABLE = "_LATMOND_IOREG"
_PATH = "/usr/sbin/ioreg"
_ARGUMENTS = ("-a", "-l", "-r", "-d", "2", "-c", "IOAccelerator")
_STATISTICS = {
    "allocated": "Alloc system memory",
    "in_use": "In use system memory",
    "resets": "recoveryCount",
}


class Ioreg:
    def __init__(self, path: str, seconds: float = 3.0, limit: int = 8 * MIB) -> None:
        """`seconds` is within the link's deadline, so that a hung `ioreg` is killed and not orphaned."""
        self._path, self._seconds, self._limit = path, seconds, limit
        self._last: subprocess.Popen[bytes] | None = None

    def run(self) -> bytes:
        if self._last and self._last.poll() is None:
            raise OSError("the previous ioreg is stuck in the kernel")
        deadline = time.monotonic() + self._seconds
        try:
            self._last = process = subprocess.Popen(
                [self._path, *_ARGUMENTS], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        except FileNotFoundError:
            raise UnavailableError(f"there is no {self._path}") from None
        assert process.stdout
        try:
            with process.stdout:
                data = self._read(process.stdout.fileno(), deadline)
            if status := process.wait(max(deadline - time.monotonic(), 0)):
                raise OSError(f"ioreg exited with {status}")
        except subprocess.TimeoutExpired:
            raise OSError(f"ioreg gave no answer within {self._seconds:g} s") from None
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        return data

    def _read(self, pipe: int, deadline: float) -> bytes:
        data = bytearray()
        while (left := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
            if not (chunk := os.read(pipe, 65536)):
                return bytes(data)
            data += chunk
            if len(data) > self._limit:
                raise OSError(f"ioreg printed more than {self._limit} bytes")
        raise subprocess.TimeoutExpired(self._path, self._seconds)


def _entries(value: object) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.rstrip(b"\0").decode(errors="replace")
    return value if isinstance(value, str) else ""


def _client(entry: dict[str, Any]) -> dict[str, Any] | None:
    creator = re.fullmatch(r"pid ([0-9]{1,9}), (.*)", _text(entry.get("IOUserClientCreator")), re.DOTALL)
    number = _count(entry.get("IORegistryEntryID"))
    times = [_count(usage.get("accumulatedGPUTime")) for usage in _entries(entry.get("AppUsage"))]
    if not creator or number is None or not times or None in times:
        return None
    return {"id": number, "pid": int(creator[1]), "name": creator[2], "nanoseconds": sum(filter(None, times))}


def _gpu(entry: dict[str, Any]) -> dict[str, Any]:
    statistics = entry.get("PerformanceStatistics")
    statistics = statistics if isinstance(statistics, dict) else {}
    clients = filter(None, map(_client, _entries(entry.get("IORegistryEntryChildren"))))
    return {
        "model": _text(entry.get("model")),
        "driver": _text(entry.get("IOClass")),
        "cores": _count(entry.get("gpu-core-count")),
        **{name: _count(statistics.get(key)) for name, key in _STATISTICS.items()},
        "clients": list({client["id"]: client for client in clients}.values()),
    }


def parse_ioreg(data: bytes) -> list[dict[str, Any]]:
    """A row for each accelerator. Clients that have never run anything are left out."""
    if not data.strip():  # What ioreg prints when nothing matches.
        return []
    # A process's name may be cut in the middle of a character, which must not spoil the rest.
    text = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", data.decode(errors="replace"))
    try:
        entries = plistlib.loads(text.encode(), fmt=plistlib.FMT_XML)
    except Exception as error:  # plistlib lets many kinds out.
        raise ValueError("ioreg printed no valid property list") from error
    if not isinstance(entries, list):
        raise ValueError("expected a list of accelerators from ioreg")
    return [_gpu(entry) for entry in _entries(entries)]


_IOREG = Ioreg(os.environ.get(PATH_VARIABLE, _PATH))


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    return {"gpus": parse_ioreg(_IOREG.run())}
