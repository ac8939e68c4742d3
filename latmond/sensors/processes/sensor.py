"""The largest, the busiest and the chosen processes, summed by name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from latmond.core.rates import rate
from latmond.model.readings import MemoryUse, Owner, Quantity, Reading, Sample
from latmond.sensors.host.cgroup import Cgroups
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.limits import CgroupLimits, ProcessLimits
from latmond.sensors.processes.naming import MATCH_LIMIT, Namer, choose_names, memory_subject
from latmond.sensors.processes.surge import Surge
from latmond.sensors.processes.table import Process, ProcessTable
from latmond.sensors.values import readings_of, total

_FOLLOWED = 32
"""How many of one name's largest processes are read at each sample. Its idle others wait for a scan."""
_SURGE_CORES = 0.5
_CLOCK_SLACK = 1.0
"""A process's age and the time of a scan come from two clocks, which are read moments apart."""


class _Observed(NamedTuple):
    """One process at one time."""

    process: Process
    name: str
    at: float
    cores: float | None
    """CPU use since the previous read."""


class ProcessSensor:
    name = "processes"

    def __init__(
        self,
        options: SensorOptions,
        table: ProcessTable,
        cgroups: Cgroups | None = None,
        untimed: Callable[[], Mapping[int, str]] = dict,
    ) -> None:
        """`untimed` gives the runtime of each PID that uses a GPU with no time to show for it."""
        self._find_untimed = untimed
        self._untimed: Mapping[int, str] = {}
        self._surge = Surge(_SURGE_CORES)
        self._read_at = 0.0
        self._host_seconds: float | None = None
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
        interval, seconds = now - self._read_at, self._table.host_cpu_seconds()
        host = rate(self._host_seconds, seconds, interval) or 0
        self._read_at, self._host_seconds = now, seconds
        due = self._scanned_at is None or now - self._scanned_at >= self._options.scan_interval
        observed = self._observe(now, None if due else self._pids)
        unexplained = host - self._followed_cores(observed)
        untimed = self._find_untimed()
        arrived, self._untimed = untimed.keys() - self._untimed.keys(), untimed
        if self._surge.rose(unexplained) or due or arrived:
            observed = self._scan(now, interval, observed if due else self._observe(now, None))
            self._surge.searched(unexplained, host - self._followed_cores(observed))
        else:
            self._observed.update(observed)
        return self._sample(now, self._monitored(observed))

    def _followed_cores(self, observed: Mapping[int, _Observed]) -> float:
        followed = (observed[pid] for pid in self._pids if pid in observed)
        return sum(each.cores or 0 for each in followed if each.name in self._names)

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

    def _first_rate(self, process: Process, interval: float, since_scan: float) -> float | None:
        """One that started since the last scan has used all its CPU time since then."""
        age = self._table.age(process)
        if age is None or not -_CLOCK_SLACK <= age <= since_scan + _CLOCK_SLACK:
            return None
        return rate(0, process.cpu_seconds, max(age, interval))

    def _scan(self, now: float, interval: float, observed: dict[int, _Observed]) -> dict[int, _Observed]:
        elapsed = 0.0 if self._scanned_at is None else now - self._scanned_at
        for pid, each in observed.items():
            if each.cores is None and elapsed:
                observed[pid] = each._replace(cores=self._first_rate(each.process, interval, elapsed))
        untimed = sorted({observed[pid].name for pid in self._untimed if pid in observed})
        self._names = self._choose(observed.values(), elapsed or 1.0).union(untimed[:MATCH_LIMIT])
        self._pids, self._idle = [], {}
        for name, own in self._monitored(observed).items():
            own.sort(key=lambda each: -(each.process.memory_bytes or 0))
            idle = {each.process.pid for each in own[_FOLLOWED:] if each.cores == 0} - self._untimed.keys()
            self._idle[name] = [each for each in own if each.process.pid in idle]
            self._pids += (each.process.pid for each in own if each.process.pid not in idle)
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
            # Ranking one that has no rate yet by all its CPU time finds a hog one scan sooner.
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
            if self._untimed:
                runtimes = Counter(self._untimed[p.pid] for p in processes if p.pid in self._untimed)
                readings += (Reading(Quantity.PROCESS_UNTIMED, n, (name, on)) for on, n in runtimes.items())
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
