"""How far the caches of a followed process may grow, where its settings tell."""

from collections.abc import Container
from dataclasses import dataclass

from latmond.sensors.processes import llama_cpp
from latmond.sensors.processes.interpreters import base_name
from latmond.sensors.processes.programs import LM_STUDIO
from latmond.sensors.processes.table import Held, Process, ProcessTable


@dataclass
class _Server:
    started: float
    configured: int | None
    last: Held | None = None
    reserved: int = 0


class CacheBounds:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._servers: dict[int, _Server] = {}

    def read(self, process: Process, held: Held | None) -> int | None:
        """What its settings allow, and the buffers that it has allocated and fills only with use."""
        # On a Mac, all of LM Studio's programs bear its name.
        if process.comm not in (llama_cpp.PROGRAM, LM_STUDIO) or not process.memory_bytes:
            return None
        server = self._servers.get(process.pid)
        if not server or server.started != process.started:
            launch = self._table.launch(process.pid)
            if not launch.arguments:  # They are empty for a moment during exec.
                return None
            known = llama_cpp.PROGRAM in (process.comm, base_name(launch.arguments[0]))
            configured = llama_cpp.cache_bytes(*launch) if known else None
            server = self._servers[process.pid] = _Server(process.started, configured)
        untouched = held.untouched if held else 0
        # Only at rest: while it loads, the rest of the model is untouched too.
        if held == server.last:
            server.reserved = max(server.reserved, untouched)
        server.last = held
        return None if server.configured is None else server.configured + (server.reserved or untouched)

    def keep(self, pids: Container[int]) -> None:
        """Forget every other process."""
        self._servers = {pid: server for pid, server in self._servers.items() if pid in pids}
