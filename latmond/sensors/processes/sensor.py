"""The largest, the busiest and the chosen processes, summed by name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from latmond.core.rates import rate
from latmond.model.readings import MemoryUse, Owner, Quantity, Reading, Sample
from latmond.sensors.host.cgroup import Cgroups
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.limits import CgroupLimits, ProcessLimits
from latmond.sensors.processes.naming import Namer, choose_names, memory_subject
from latmond.sensors.processes.table import Process, ProcessTable
from latmond.sensors.values import readings_of, total

_FOLLOWED = 32
"""How many of one name's largest processes are read at each sample. Its idle others wait for a scan."""


class _Observed(NamedTuple):
    """One process at one time."""

    process: Process
    name: str
    at: float
    cores: float | None
    """CPU use since the previous read."""


class ProcessSensor:
    name = "processes"

    def __init__(self, options: SensorOptions, table: ProcessTable, cgroups: Cgroups | None = None) -> None:
        self._options = options
        self._table = table
        self._namer = Namer(table)
        self._limits = ProcessLimits(cgroups) if cgroups else None
        self._observed: dict[int, _Observed] = {}
        self._scanned_at: float | None = None
        self._names: set[str] = set()
        self._pids: list[int] = []
        self._idle: dict[str, list[_Observed]] = {}

    def read(self, now: float) -> Sample:
        if self._scanned_at is None or now - self._scanned_at >= self._options.scan_interval:
            observed = self._scan(now)
        else:
            observed = self._observe(now, self._pids)
            self._observed.update(observed)
        return self._sample(now, self._monitored(observed))

    def _monitored(self, observed: Mapping[int, _Observed]) -> dict[str, list[_Observed]]:
        named = defaultdict(list)
        for each in observed.values():
            if each.name in self._names:
                named[each.name].append(each)
        return named

    def _observe(self, now: float, pids: Iterable[int] | None) -> dict[int, _Observed]:
        observed = {}
        for process in self._table.read_many(pids):
            last, cores = self._observed.get(process.pid), None
            if last and last.process.started == process.started:
                cores = rate(last.process.cpu_seconds, process.cpu_seconds, now - last.at)
            observed[process.pid] = _Observed(process, self._namer.name(process), now, cores)
        return observed

    def _scan(self, now: float) -> dict[int, _Observed]:
        observed = self._observe(now, None)
        elapsed = 0.0 if self._scanned_at is None else now - self._scanned_at
        self._names = self._choose(observed.values(), elapsed or 1.0)
        self._pids, self._idle = [], {}
        for name, own in self._monitored(observed).items():
            own.sort(key=lambda each: -(each.process.memory_bytes or 0))
            self._idle[name] = [each for each in own[_FOLLOWED:] if each.cores == 0]
            self._pids += (
                each.process.pid for at, each in enumerate(own) if at < _FOLLOWED or each.cores != 0
            )
        self._observed, self._scanned_at = observed, now
        self._namer.keep(observed)
        if self._limits:
            self._limits.refresh()
        return {pid: observed[pid] for pid in self._pids}

    def _choose(self, observed: Iterable[_Observed], elapsed: float) -> set[str]:
        memory: dict[str, float] = defaultdict(float)
        cpu: dict[str, float] = defaultdict(float)
        npu: dict[str, float] = defaultdict(float)
        for process, name, _, cores in observed:
            if process.npu_bytes:
                npu[name] += process.npu_bytes
            memory[name] += (process.memory_bytes or 0) + (process.mapped_bytes or 0)
            # A new process has used all its CPU time since the last scan. Ranking it by that finds a
            # hog one scan sooner than waiting for its rate would.
            cpu[name] += (process.cpu_seconds or 0) / elapsed if cores is None else cores
        return choose_names(self._options, memory, cpu, npu)

    def _sample(self, now: float, monitored: Mapping[str, list[_Observed]]) -> Sample:
        named = {name: [each.process for each in observed] for name, observed in monitored.items()}
        limits = self._limits.read(now, named) if self._limits else {}
        for name, idle in self._idle.items():
            if idle:
                named.setdefault(name, []).extend(each.process for each in idle)
        readings: list[Reading] = []
        uses = []
        for name, processes in sorted(named.items()):
            room, throttled = limits.get(name, CgroupLimits())
            values = {
                Quantity.PROCESS_INSTANCES: len(processes),
                Quantity.PROCESS_CPU: total(each.cores for each in monitored.get(name, ())),
                Quantity.PROCESS_THROTTLED: throttled,
            }
            readings += readings_of(values, name)
            if (memory := total(process.memory_bytes for process in processes)) is not None:
                readings.append(Reading(Quantity.PROCESS_MEMORY, memory, (name, self._table.pool)))
                owners = frozenset((process.pid, process.started) for process in processes)
                parts: dict[Owner, float] = {
                    (p.pid, p.started): p.memory_bytes for p in processes if p.memory_bytes is not None
                }
                uses.append(MemoryUse(memory_subject(name), memory, room, owners, parts=parts))
            # Processes of one name share these pages. They are a cache, and so no leak subject.
            mapped = max((process.mapped_bytes or 0 for process in processes), default=0)
            readings += readings_of({Quantity.PROCESS_MEMORY: mapped or None}, name, "mapped")
            held: dict[Owner, float] = {(p.pid, p.started): p.npu_bytes for p in processes if p.npu_bytes}
            if held:
                readings.append(Reading(Quantity.PROCESS_MEMORY, sum(held.values()), (name, "npu")))
                uses.append(MemoryUse(f"{name} (npu)", sum(held.values()), None, frozenset(held), parts=held))
        return Sample(tuple(readings), tuple(uses))
