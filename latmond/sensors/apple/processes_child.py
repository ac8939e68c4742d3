"""Answers for many processes at once: their `usage`, or their `arguments`."""

import os
import time
from contextlib import suppress
from typing import Any

from latmond.children.child import answering
from latmond.sensors.apple.libsystem import LibSystem, libsystem


def _row(system: LibSystem, pid: int) -> dict[str, Any] | None:
    try:
        usage = system.usage(pid)
    except ProcessLookupError:
        return None
    except PermissionError:
        usage = {}
    return {"pid": pid, "name": os.fsdecode(system.name(pid)), **usage}


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    system, pids = libsystem(), request["pids"]
    if request["read"] == "arguments":
        found = {}
        for pid in pids:
            with suppress(OSError):
                found[str(pid)] = [os.fsdecode(word) for word in system.arguments(pid)]
        return {"arguments": found}
    rows = (_row(system, pid) for pid in (system.pids() if pids is None else pids))
    processes = [row for row in rows if row]
    # On macOS this clock is mach_absolute_time, by which a process's start is given.
    return {"timebase": system.timebase(), "processes": processes, "uptime": time.monotonic()}
