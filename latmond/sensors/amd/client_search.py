"""Finds the descriptors that are GPU or NPU clients, a few milliseconds at a time.

Reading every process's fdinfo takes hundreds of milliseconds. So the work is cut into steps of one file,
written as generators, and each sample's time is shared by two jobs: scans of the likely processes (new or
large ones), and a sweep of them all. Only GPU load that has no owner is given more time.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from latmond.sensors.amd.fdinfo import accel_node, read_client
from latmond.sensors.processes.table import ProcfsTable

_LIKELY_SECONDS, _ALL_SECONDS = 0.003, 0.0045
"""When each job stops, from the start of a sample. With the step under way, a sample takes under 5 ms."""
_SCAN_AT_AGES = (0, 1, 2, 4, 8, 16)
"""A new process is scanned at each of these ages, in samples, since a server opens the device late."""
_LARGEST, _LARGEST_EVERY = 5, 6
_HURRY_SECONDS = 0.2

_Steps = Iterator[None]


class _Scan(NamedTuple):
    young: bool
    size: int
    steps: _Steps


class ClientSearch:
    def __init__(self, procfs: str, table: ProcfsTable, clock: Callable[[], float]) -> None:
        self.found: dict[int, set[str]] = {}
        """Descriptors by PID. The caller removes those that are no longer clients."""
        self.unreadable: set[int] = set()
        self.swept = False
        """Every process has been tried once."""
        self.sees_kernel = False
        """`hidepid` and PID namespaces, which hide other processes, hide kernel threads too."""
        self._procfs, self._table, self._clock = procfs, table, clock
        self._sample_number = 0
        self._pids: set[int] = set()
        self._born: dict[int, int] = {}
        self._due: dict[int, bool] = {}
        self._scans: dict[int, _Scan] = {}
        self._largest: list[int] = []
        self._sweep: _Steps | None = None
        self._cpu_seconds: dict[int, float] = {}
        """What each process had used when the last whole sweep began."""

    def advance(self) -> None:
        start = self._clock()
        self._plan(set(self._table.pids()))
        self._run(self._likely(), start + _LIKELY_SECONDS)
        self._sweep = self._sweep or self._everything()
        if self._run(self._sweep, start + _ALL_SECONDS):
            self._sweep, self.swept = None, True

    def hurry(self) -> None:
        """Scans the processes that have run lately, busiest first, since feeding a GPU takes CPU time."""
        self._run(self._active(), self._clock() + _HURRY_SECONDS)

    def _active(self) -> _Steps:
        used = {}
        for pid in self._pids:
            if (process := self._table.read(pid)) and not process.kernel:
                used[pid] = abs((process.cpu_seconds or 0) - self._cpu_seconds.get(pid, 0))
            yield
        for pid in sorted(filter(used.get, used), key=used.__getitem__, reverse=True):
            yield from self._scan(pid)

    def _run(self, steps: _Steps, deadline: float) -> bool:
        """Whether the steps ended. At least one runs, so that even a starved thread makes progress."""
        return all(self._clock() < deadline for _ in steps)

    def _plan(self, pids: set[int]) -> None:
        if self._sample_number:
            self._born |= dict.fromkeys(sorted(pids - self._pids), self._sample_number)
        ages = {pid: self._sample_number - born for pid, born in self._born.items() if pid in pids}
        self._born = {pid: self._born[pid] for pid, age in ages.items() if age < _SCAN_AT_AGES[-1]}
        if self._sample_number % _LARGEST_EVERY == 0:
            self._due = dict.fromkeys(self._largest, False) | self._due
        self._due |= {pid: True for pid, age in ages.items() if age in _SCAN_AT_AGES}
        for gone in self._pids - pids:
            self._due.pop(gone, None)
            self._scans.pop(gone, None)
        self.unreadable &= pids
        self._pids = pids
        self._sample_number += 1

    def _likely(self) -> _Steps:
        """This starts again at each sample, so that a new process goes ahead of a scan under way."""
        while self._due:
            pid, young = self._due.popitem()
            if pid not in self._scans and (process := self._table.read(pid)) and process.memory_bytes:
                self._scans[pid] = _Scan(young, process.memory_bytes, self._scan(pid))
            yield
        for pid in sorted(self._scans, key=lambda pid: self._scans[pid][:2], reverse=True):
            # `yield from` would close the scan along with this generator.
            for _ in self._scans[pid].steps:
                yield
            del self._scans[pid]

    def _everything(self) -> _Steps:
        sizes, seconds = {}, {}
        for pid in list(self._pids):
            if process := self._table.read(pid):
                self.sees_kernel |= process.kernel
                if not process.kernel:
                    sizes[pid], seconds[pid] = process.memory_bytes or 0, process.cpu_seconds or 0
            yield
        order = sorted(sizes, key=sizes.__getitem__, reverse=True)
        self._largest = order[:_LARGEST]
        for pid in order:
            yield from self._scan(pid)
        self._cpu_seconds = seconds

    def _scan(self, pid: int) -> _Steps:
        folder = f"{self._procfs}/{pid}"
        try:
            descriptors = os.listdir(f"{folder}/fdinfo")
            yield
            # Devices are opened early, and so have low numbers, which the kernel lists first.
            for descriptor in descriptors:
                if descriptor not in self.found.get(pid, ()) and _is_client(folder, descriptor):
                    self.found.setdefault(pid, set()).add(descriptor)
                yield
            self.unreadable.discard(pid)
        except OSError as error:
            if isinstance(error, PermissionError):
                self.unreadable.add(pid)
            yield


def _is_client(folder: str, descriptor: str) -> bool:
    """Raises PermissionError."""
    with suppress(OSError):
        # Cheaper than fdinfo, which for inotify can be huge, but it takes more privilege.
        if not os.readlink(f"{folder}/fd/{descriptor}").startswith(("/dev/dri/", "/dev/accel/")):
            return False
    try:
        return bool(read_client(f"{folder}/fdinfo/{descriptor}") or accel_node(folder, descriptor))
    except PermissionError:
        raise
    except OSError:
        return False
