"""Who holds memory, and who is loading files into it. It is asked only while memory falls fast."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from latmond.core.units import MIB
from latmond.core.workloads import matches
from latmond.model.headroom import Load
from latmond.model.readings import Quantity, UnavailableError
from latmond.sensors.amd.clients import GpuClientsSensor
from latmond.sensors.files import list_folder, read_optional
from latmond.sensors.host import loading
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.held import parse_status
from latmond.sensors.processes.naming import Namer, memory_subject
from latmond.sensors.processes.table import Process, ProcfsTable

_SCAN_SECONDS = 2.0
"""Between scans, only the processes that have been seen to change are read."""
_YOUNG_SECONDS = 300.0
_INSPECTED = 8
"""How many of the names that grew most, and how many processes of each, have their files listed."""


class _Holder(NamedTuple):
    process: Process
    subject: str
    held_bytes: int
    file_bytes: int


class Holders:
    """For one fall of memory. `servers` are patterns for the names of LLM servers."""

    def __init__(self, options: SensorOptions, servers: Collection[str]) -> None:
        self.loads: dict[str, Load] = {}
        """Kept to the end, since a loader closes each file before it opens the next."""
        self._procfs, self._servers = options.procfs, tuple(servers)
        self._table = ProcfsTable(options)
        self._namer = Namer(self._table)
        self._clients = GpuClientsSensor(options)
        self._holders: dict[int, _Holder] = {}
        self._first: dict[int, _Holder] = {}
        self._first_sizes: Counter[str] | None = None
        self._on_gpu: dict[str, Counter[str]] = {}
        self._scanned = -math.inf

    def read(self, now: float, pids: Collection[int], *, gpus: bool) -> None:
        due = now - self._scanned >= _SCAN_SECONDS
        self._scanned = now if due else self._scanned
        known, self._holders = self._holders, {}
        for pid in pids:
            last = known.get(pid)
            if holder := last if last and last == self._first[pid] and not due else self._holder(pid):
                self._holders[pid] = holder
        self._first = {pid: self._first.get(pid, each) for pid, each in self._holders.items()}
        self._namer.keep(self._holders)
        self._on_gpu = self._gpu_pools(now) if gpus else {}
        sizes = self.in_ram(pids) + self.on_gpu("gtt", "vram")
        self._first_sizes = sizes if self._first_sizes is None else self._first_sizes
        if due:
            self._inspect(subject for subject, _ in (sizes - self._first_sizes).most_common(_INSPECTED))

    def in_ram(self, pids: Iterable[int]) -> Counter[str]:
        """Pages of files are left out, since the kernel can drop them."""
        sizes = Counter[str]()
        for holder in filter(None, map(self._holders.get, pids)):
            sizes[holder.subject] += holder.held_bytes
        return sizes

    def on_gpu(self, *pools: str) -> Counter[str]:
        return sum((self._on_gpu[pool] for pool in pools if pool in self._on_gpu), Counter[str]())

    def _holder(self, pid: int) -> _Holder | None:
        if not (process := self._table.read(pid)) or process.kernel:
            return None
        if not (held := read_optional(f"{self._procfs}/{pid}/status", parse_status)):
            return None
        subject = memory_subject(self._namer.name(process))
        # Rounded, so that a process at rest reads the same each time.
        sizes = (size // MIB * MIB for size in (sum(held.pools.values()), held.mapped or 0))
        return _Holder(process._replace(cpu_seconds=None), subject, *sizes)

    def _gpu_pools(self, now: float) -> dict[str, Counter[str]]:
        pools: dict[str, Counter[str]] = {}
        with suppress(UnavailableError):
            for quantity, size, labels in self._clients.read(now).readings:
                if quantity is Quantity.PROCESS_MEMORY:
                    pools.setdefault(labels[1], Counter())[memory_subject(labels[0])] += int(size)
        return pools

    def _inspect(self, subjects: Iterable[str]) -> None:
        self._table.read_many(None)  # It reads no process yet, only the uptime that ages are counted from.
        for subject in subjects:
            own = (each for each in self._holders.values() if each.subject == subject)
            newest = heapq.nlargest(_INSPECTED, own, key=lambda each: each.process.started)
            if loads := list(filter(None, (self.loads.get(subject), *map(self._load, newest)))):
                size = max(each.size_bytes or 0 for each in loads) or None
                # An older process of the same name holds what is no part of the load.
                self.loads[subject] = Load(size, all(map(self._is_young, newest)))

    def _is_young(self, holder: _Holder) -> bool:
        age = self._table.age(holder.process)
        return age is not None and age < _YOUNG_SECONDS

    def _load(self, holder: _Holder) -> Load | None:
        pid, young = holder.process.pid, self._is_young(holder)
        folder = f"{self._procfs}/{pid}"
        paging_in = holder.file_bytes - self._first[pid].file_bytes >= loading.LARGE_BYTES
        # A server keeps its model mapped, and on its command line, long after it has loaded it.
        paths = [
            *loading.opened_files(folder),
            *(loading.mapped_files(folder) if young or paging_in else ()),
            *(loading.named_files(self._table.arguments(pid)) if young else ()),
        ]
        if size := loading.total_size(folder, paths):
            return Load(size)
        hidden = paging_in and list_folder(f"{folder}/fd") is None
        return Load(None) if hidden or (young and matches(holder.subject, self._servers)) else None
