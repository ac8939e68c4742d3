"""The LLM servers among this machine's processes."""

import asyncio
import os
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from latmond.core.address import is_this_machine
from latmond.core.workloads import matches
from latmond.llm.kinds import PROGRAMS
from latmond.sensors.processes.naming import process_name


class Server(NamedTuple):
    name: str
    uid: int
    pid: int
    arguments: tuple[str, ...]
    parent: int | None = None


def local_servers() -> list[Server]:
    found = []
    for process in psutil.process_iter():
        # On macOS, psutil can raise SystemError for a process that ends while it is read.
        with suppress(psutil.Error, OSError, SystemError):
            info = process.as_dict(["name", "exe", "cmdline", "uids", "ppid"])
            arguments = tuple(info["cmdline"] or ())
            comm, executable = (os.fsencode(info[key] or "") for key in ("name", "exe"))
            name = process_name(comm, [os.fsencode(each) for each in arguments], executable)
            if info["uids"] and matches(name, PROGRAMS):
                found.append(Server(name, info["uids"].real, process.pid, arguments, info["ppid"]))
    return found


def ports_of(server: Server) -> list[int]:
    """Those that it listens on. Another user's are hidden, so then what its command line says."""
    with suppress(psutil.Error):
        sockets = psutil.Process(server.pid).net_connections("tcp")
        return sorted({each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN})
    for value in re.findall(r"--(?:port|listen)[ =](\S+)", " ".join(server.arguments)):
        if re.fullmatch(r"[0-9]{1,5}", port := value.rpartition(":")[2]) and 0 < int(port) < 2**16:
            return [int(port)]
    return next((list(kind.ports) for name, kind in PROGRAMS.items() if matches(server.name, [name])), [])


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
