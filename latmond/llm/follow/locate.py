"""Finds where a server's process writes its log."""

import os
import pwd
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from latmond.llm.discovery import Server
from latmond.llm.target import JOURNAL
from latmond.sensors.files import read_short


class Place(NamedTuple):
    log: str
    """A path, `journal:UNIT` or `journal:PID`."""
    direct: bool = False
    """It is the process's own output, so its last words arrive there too."""


def _service(procfs: Path, pid: int | None) -> str | None:
    with suppress(OSError):
        groups = os.fsdecode(read_short(f"{procfs}/{pid}/cgroup"))
        if found := re.search(r"(?m)^(?:0:|\d+:name=systemd):.*/(\w[\w:.@\\-]*\.service)$", groups):
            return found[1]
    return None


def _journal(server: Server, procfs: Path) -> Place | None:
    """By unit only for a unit's main process, since a desktop's or cron's unit holds other programs too."""
    if not (unit := _service(procfs, server.pid)):
        return None
    return Place(f"{JOURNAL}{server.pid if _service(procfs, server.parent) == unit else unit}", direct=True)


def _as_seen_here(link: Path) -> str | None:
    """A plain file's own path, by which rotation can be seen. The link, if only that leads to the file."""
    if not stat.S_ISREG(link.stat().st_mode):
        return None
    with suppress(OSError):
        if link.samefile(path := os.readlink(link)):
            return path
    return str(link)


def _output(server: Server, procfs: Path | None) -> Place | None:
    if not procfs:
        files = {each.fd: each.path for each in psutil.Process(server.pid).open_files()}
        return Place(path, direct=True) if (path := files.get(2) or files.get(1)) else None
    errors, output = (procfs / f"{server.pid}/fd/{number}" for number in (2, 1))
    try:
        if path := _as_seen_here(errors):
            return Place(path, direct=True)
        if path := _as_seen_here(output):
            return Place(path)
        to_journal = os.readlink(errors).startswith("socket:") and not server.option("--log-file")
        return _journal(server, procfs) if to_journal else None
    except PermissionError:
        return None if server.option("--log-file") else _journal(server, procfs)


def _named(server: Server, procfs: Path | None) -> Place | None:
    if path := server.option("--log-file"):
        if not os.path.isabs(path):
            folder = os.readlink(procfs / f"{server.pid}/cwd") if procfs else psutil.Process(server.pid).cwd()
            path = os.path.join(folder, path)
        return Place(path)
    for known in server.kind.log_paths:
        # An earlier run may have left a file behind.
        path = os.path.join(pwd.getpwuid(server.uid).pw_dir, known)
        if os.path.isdir(path) or os.stat(path).st_mtime >= psutil.Process(server.pid).create_time():
            return Place(path)
    return None


def locate(server: Server, procfs: Path | None) -> Place | None:
    """Its standard error comes first, since only there do its last words surely arrive. A server that
    keeps a folder of logs writes its requests only there."""
    places = []
    for find in (_named, _output):
        with suppress(OSError, KeyError, psutil.Error, SystemError):
            if place := find(server, procfs):
                places.append(place)
    return max(places, key=lambda place: (os.path.isdir(place.log), place.direct), default=None)
