"""What Linux's processes hold, which their RSS does not tell: it has mapped files in it, and no swap."""

import re
from collections.abc import Container

from latmond.core.units import KIB
from latmond.sensors.files import MAX_MEMORY_BYTES, read_head
from latmond.sensors.processes.table import Held, Process

_POOLS = {b"RssAnon": "anonymous", b"RssShmem": "shared", b"VmSwap": "swap"}
_ROW = re.compile(rb"\n(VmData|RssAnon|RssFile|RssShmem|VmSwap):[ \t]+(\d{1,19}) kB(?=\n)")


def parse_status(data: bytes) -> Held:
    """/proc/PID/status, as in proc(5)."""
    sizes = {row: int(size) * KIB for row, size in _ROW.findall(b"\n" + data)}
    if not sizes.keys() >= _POOLS.keys() or max(sizes.values()) > MAX_MEMORY_BYTES:
        raise ValueError("expected the sizes RssAnon, RssShmem and VmSwap")
    untouched = max(sizes.get(b"VmData", 0) - sizes[b"RssAnon"] - sizes[b"VmSwap"], 0)
    return Held({pool: sizes[row] for row, pool in _POOLS.items()}, sizes.get(b"RssFile"), untouched)


class HeldMemory:
    """Reads a process's file again only when its pages have moved, which spares the many idle ones."""

    def __init__(self, procfs: str) -> None:
        self._procfs = procfs
        self._known: dict[int, tuple[object, Held | None]] = {}

    def read(self, process: Process, *, closely: bool = False) -> Held | None:
        """`closely` also follows changes of swap alone, which show in no other file."""
        if process.kernel:
            return None
        # A page comes by a fault, and its going changes the RSS.
        state = process.started, process.memory_bytes, process.faults
        known = self._known.get(process.pid)
        if not known or known[0] != state or (closely and known[1] and known[1].pools["swap"]):
            try:
                held = parse_status(read_head(f"{self._procfs}/{process.pid}/status", 64 * KIB))
            except (OSError, ValueError):
                held = None
            known = self._known[process.pid] = state, held
        return known[1]

    def keep(self, pids: Container[int]) -> None:
        """Forget every other process."""
        self._known = {pid: entry for pid, entry in self._known.items() if pid in pids}
