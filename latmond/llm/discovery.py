"""The LLM servers among this machine's processes."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from latmond.core.address import is_this_machine
from latmond.core.workloads import matches
from latmond.llm.kind import ServerKind
from latmond.llm.kinds import PROGRAMS
from latmond.sensors.files import read_short
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.naming import Namer, process_name
from latmond.sensors.processes.table import ProcfsTable


class Server(NamedTuple):
    name: str
    uid: int
    pid: int
    arguments: tuple[str, ...]
    parent: int | None = None
    started: float = 0.0
    """With the PID it identifies the process, since PIDs are reused."""
    ancestors: tuple[int, ...] = ()
    """Its parent first."""

    @property
    def kind(self) -> type[ServerKind]:
        return next(kind for name, kind in PROGRAMS.items() if matches(self.name, [name]))

    def option(self, *flags: str) -> str | None:
        """The last value that its command line gives to any of these flags."""
        words = [
            part for word in self.arguments for part in (word.split("=", 1) if word[:1] == "-" else [word])
        ]
        return next((value for flag, value in reversed(list(pairwise(words))) if flag in flags), None)


def process_table(procfs: Path) -> ProcfsTable:
    return ProcfsTable(SensorOptions(procfs))


def _status(procfs: Path, pid: int, key: bytes) -> int | None:
    with suppress(OSError):
        if found := re.search(rb"(?m)^%b:\s+([0-9]{1,10})" % key, read_short(f"{procfs}/{pid}/status")):
            return int(found[1])
    return None


def _from_procfs(procfs: Path) -> Iterator[Server]:
    table = process_table(procfs)
    namer = Namer(table)
    for process in table.read_many(None):
        pid, name = process.pid, namer.name(process)
        if matches(name, PROGRAMS) and (uid := _status(procfs, pid, b"Uid")) is not None:
            ancestors = [pid]
            while (parent := _status(procfs, ancestors[-1], b"PPid")) and parent not in ancestors:
                ancestors.append(parent)
            arguments, above = tuple(map(os.fsdecode, table.arguments(pid))), tuple(ancestors[1:])
            yield Server(name, uid, pid, arguments, next(iter(above), None), process.started, above)


def _from_psutil() -> Iterator[Server]:
    for process in psutil.process_iter():
        # On macOS, psutil can raise SystemError for a process that ends while it is read.
        with suppress(psutil.Error, OSError, SystemError):
            info = process.as_dict(["name", "exe", "cmdline", "uids", "ppid", "create_time"])
            arguments = tuple(info["cmdline"] or ())
            comm, executable = (os.fsencode(info[key] or "") for key in ("name", "exe"))
            name = process_name(comm, [os.fsencode(each) for each in arguments], executable)
            if info["uids"] and matches(name, PROGRAMS):
                above = tuple(each.pid for each in process.parents())
                started = info["create_time"] or 0.0
                yield Server(name, info["uids"].real, process.pid, arguments, info["ppid"], started, above)


def local_servers(procfs: Path | None = None) -> list[Server]:
    """The oldest first. `procfs` is None on a Mac, here and in all that takes it."""
    with suppress(OSError):
        return sorted(_from_procfs(procfs) if procfs else _from_psutil(), key=lambda each: each.started)
    return []


def is_running(server: Server, procfs: Path | None) -> bool:
    if procfs:
        found = process_table(procfs).read(server.pid)
        return found is not None and found.started == server.started
    with suppress(psutil.Error, SystemError):
        process = psutil.Process(server.pid)
        return process.create_time() == server.started and process.status() != psutil.STATUS_ZOMBIE
    return False


def named_port(server: Server) -> int | None:
    """The port that its command line asks for."""
    for value in re.findall(r"--(?:port|listen)[ =](\S+)", " ".join(server.arguments)):
        if re.fullmatch(r"[0-9]{1,5}", port := value.rpartition(":")[2]) and 0 < int(port) < 2**16:
            return int(port)
    return None


def claimed_ports(server: Server) -> list[int]:
    return [port] if (port := named_port(server)) else list(server.kind.ports)


def ports_of(server: Server) -> list[int]:
    """Those that it listens on. Another user's are hidden, so then what its command line says."""
    with suppress(psutil.Error):
        sockets = psutil.Process(server.pid).net_connections("tcp")
        return sorted({each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN})
    return claimed_ports(server)


class ServerCommand:
    """The command line of the local server at a URL, for what none of its routes tell."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._found: tuple[psutil.Process, str] | None = None

    async def __call__(self) -> str | None:
        """None if no single process can be seen to hold the port, as behind a proxy or a tunnel."""
        return await asyncio.to_thread(self._read) if is_this_machine(self._url.hostname or "") else None

    def _read(self) -> str | None:
        if self._found:
            process, command = self._found
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    return command
        self._found = None
        holders = [each for each in local_servers() if each.arguments and self._url.port in ports_of(each)]
        with suppress(psutil.Error):
            if len(holders) == 1:
                self._found = psutil.Process(holders[0].pid), " ".join(holders[0].arguments)
        return self._found[1] if self._found else None
