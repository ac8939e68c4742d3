"""What the sensors saw in one sample interval, and who was loading which device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from latmond.core.workloads import BROWSERS, COMPOSITORS, matches
from latmond.detect.cause.gauges import AT_WORK_CORES, HARD_AT_WORK
from latmond.model.devices import CPU, FIRST_GPU, DeviceKind, kind_of
from latmond.model.evidence import Evidence, Fact

AT_WORK_SHARE = 0.02
UNEXPLAINED = 0.3
NOTABLE_SHARE = 0.1
NOTABLE_CORES = 0.3
OF_ALL = 0.25
"""A process with less than this part of all the load is a bystander."""
HEAVY = 0.25
"""A load of this share of any device slows the others too, since they share memory and power."""
UNTRACKED_CORES = 3
"""On a large CPU, this many cores are worth naming although they are less than `UNEXPLAINED` of it."""


class Load(NamedTuple):
    process: str | None
    """None if latmond cannot see whose it is."""
    device: str
    share: float
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class HostLoad:
    """Shares are of the interval. latmond's own processes are left out."""

    cpu_count: float = 1
    cores: Mapping[str, float] = field(default_factory=dict)
    """By process, without a core that only spins."""
    tracked_cores: float = 0
    """Of all tracked processes, with those left out of `cores`."""
    busy: Mapping[str, float] = field(default_factory=dict)
    """By device, and 0 for a gauge that is stuck."""
    gauges: Mapping[str, float] = field(default_factory=dict)
    all_engines: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """`busy` and `engines`, with the work that a probe of ours gave an LLM server."""
    held_up: frozenset[str] = frozenset()
    """The GPUs whose gauge, even if stuck, shows something that may keep their clock high."""
    clocks: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For each device that is hard at work: its clock, and the highest that it is known to reach."""
    engines: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """By process and device."""
    npu_holders: tuple[str, ...] = ()
    expected: frozenset[str] = frozenset()
    untimed: Mapping[str, float] = field(default_factory=dict)
    """How many processes may use a GPU with no time to show for it, by the sensor's reason."""
    untimed_users: frozenset[str] = frozenset()
    """Those of them that the sensor can name."""
    sensed: frozenset[str] = frozenset()
    """The devices that a sensor covers. A canary can run on others too."""
    stalled: Mapping[str, float] = field(default_factory=dict)
    """By resource."""
    quota: Mapping[str, float] = field(default_factory=dict)
    """How much a CPU quota held back each process."""
    throttled: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """By device and reason."""
    swap_in_bytes_per_second: float = 0
    paging_bytes_per_second: float = 0
    """Only while that holds up the work, on a host that does not measure stalls."""
    memory_pressure_level: float = 0
    faults: Mapping[str, Evidence] = field(default_factory=dict)
    """What went wrong lately, by device."""
    _found: dict[str | None, list[Load]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The answers of `loads`, which every rule asks for."""

    @property
    def blind_spot(self) -> Evidence | None:
        """Why some of the GPU's use has no name."""
        if runtimes := sorted(self.untimed.keys() - {"unreadable"}):
            return Evidence(Fact.UNTIMED, subject=runtimes[0])
        return Evidence(Fact.UNREADABLE, self.untimed["unreadable"]) if self.untimed else None

    def loads(self, device: str | None = None) -> list[Load]:
        """Those that matter, on one device or on the whole chip, largest first."""
        if device not in self._found:
            devices = [device] if device else {CPU, *self.busy, *(each for _, each in self.engines)}
            found = [load for each in sorted(devices) for load in self._loads(each)]
            least = OF_ALL * sum(load.share for load in found)
            found.sort(key=lambda load: -load.share)
            self._found[device] = found[:1] + [load for load in found[1:] if load.share >= least]
        return self._found[device]

    def suspects(self, device: str | None = None) -> list[Load]:
        """The loads to blame. One that is smaller than what may be hidden on a GPU is a bystander."""
        loads = self.loads(device)
        if not (blind := self.blind_spot) or (device and kind_of(device) is not DeviceKind.GPU):
            return loads
        gpus = [device] if device else [each for each in self.busy if kind_of(each) is DeviceKind.GPU]
        gauged = (self._unowned_share(gpu) for gpu in gpus if gpu in self.busy)
        hidden = max(gauged, default=UNEXPLAINED)
        if not loads or hidden < NOTABLE_SHARE:
            return loads
        named = {None, *self.expected, *self._at_work(self.untimed_users)}
        kept = [load for load in loads if load.share >= hidden or load.process in named]
        return kept or [Load(None, device or FIRST_GPU, hidden, (blind,))]

    def only_expected(self, loads: list[Load]) -> bool:
        return bool(loads) and all(load.process in self.expected for load in loads)

    @property
    def servers_work(self) -> bool:
        return bool(self._at_work(self.expected))

    def light_work(self, device: str) -> list[Load]:
        """Expected work too small to count as a load, such as one short request in the interval."""
        return [load for load in self._timed(device, AT_WORK_SHARE) if load.process in self.expected]

    def only_desktop(self, device: str) -> bool:
        """The compositor draws, and the programs ask no more of the GPU than a video call does."""
        timed = {name: share for (name, on), share in self.engines.items() if on == device}
        drawing = sum(share for name, share in timed.items() if matches(name, COMPOSITORS))
        whole = sum(timed.values())
        return drawing >= AT_WORK_SHARE and whole - drawing < HEAVY and whole < HARD_AT_WORK

    def _unowned_share(self, device: str) -> float:
        """What draws on the screen owns none of it while time is hidden, since it may only be waiting."""
        waiting = (*COMPOSITORS, *BROWSERS) if self._at_work(self.untimed_users) else ()
        timed = sum(
            min(share, 1)
            for (name, on), share in self.engines.items()
            if on == device and not matches(name, waiting)
        )
        return self.busy.get(device, 0) - timed

    def _cpu_loads(self) -> list[Load]:
        loads = [
            Load(name, CPU, cores / self.cpu_count, (Evidence(Fact.USES_CPU, cores, subject=name),))
            for name, cores in self.cores.items()
            if cores >= NOTABLE_CORES and not matches(name, COMPOSITORS)
        ]
        rest = self.busy.get(CPU, 0) - max(self.tracked_cores, sum(self.cores.values())) / self.cpu_count
        if rest >= min(UNEXPLAINED, UNTRACKED_CORES / self.cpu_count):
            loads.append(Load(None, CPU, rest, (Evidence(Fact.UNTRACKED_CPU, rest * self.cpu_count),)))
        return loads

    def _loads(self, device: str) -> list[Load]:
        if device == CPU:
            return self._cpu_loads()
        if device not in self.sensed:  # An LLM server that is at work most likely uses it.
            unseen = Evidence(Fact.NO_PROCESS_TIMES, device=device)
            return self._shared(device, 1, self._at_work(self.expected), Fact.AT_WORK, unseen)
        rest = self._unowned_share(device)
        return self._timed(device, NOTABLE_SHARE) + (
            self._untimed(device, rest) if rest >= UNEXPLAINED else []
        )

    def _timed(self, device: str, least: float) -> list[Load]:
        """Drivers charge whatever draws on the screen for the time that it waits behind long kernels."""
        timed = {name: min(share, 1) for (name, on), share in self.engines.items() if on == device}
        working = [name for name in timed if timed[name] >= AT_WORK_SHARE and not matches(name, COMPOSITORS)]
        servers = [name for name in working if name in self.expected]
        hidden = self._at_work(self.untimed_users & self.expected)
        # A browser waits only as long as something else runs. macOS charges that to the compositor.
        ahead = sum(share for name, share in timed.items() if name in servers or matches(name, COMPOSITORS))
        behind = [name for name in timed if hidden or (servers and timed[name] <= ahead)]
        waiting = (*COMPOSITORS, *(name for name in behind if matches(name, BROWSERS)))
        waited = sum(
            timed.pop(name) for name in list(timed) if matches(name, waiting) and name not in servers
        )
        if most := max(timed.keys() & working, key=lambda name: (timed[name], name), default=None):
            timed[most] = min(timed[most] + waited, 1)
        return [
            Load(name, device, share, (Evidence(Fact.USES_DEVICE, share, subject=name, device=device),))
            for name, share in timed.items()
            if share >= least and (name in self.expected or not self.only_desktop(device))
        ]

    def _at_work(self, names: Iterable[str]) -> dict[str, float]:
        return {name: cores for name in sorted(names) if (cores := self.cores.get(name, 0)) >= AT_WORK_CORES}

    def _untimed(self, device: str, share: float) -> list[Load]:
        gauge = Evidence(Fact.GAUGE, self.busy[device], device=device)
        if kind_of(device) is DeviceKind.NPU:
            users, doing = dict.fromkeys(self.npu_holders, 1.0), Fact.HAS_OPEN
            why = Evidence(Fact.NO_PROCESS_TIMES, device=device)
        elif blind := self.blind_spot:
            # A server whose time is recorded is not among those whose time is hidden.
            servers = (
                self.expected - {name for name, _ in self.engines}
                if "unreadable" in self.untimed or not self.untimed_users
                else frozenset()
            )
            users, doing, why = self._at_work(self.untimed_users | servers), Fact.AT_WORK, blind
        else:
            return []
        return self._shared(device, share, users, doing, gauge, why) or [
            Load(None, device, share, (gauge, why))
        ]

    def _shared(
        self, device: str, share: float, users: Mapping[str, float], doing: Fact, *why: Evidence
    ) -> list[Load]:
        """Splits a load among those that may be making it, by their weights."""
        whole = sum(users.values())
        return [
            Load(name, device, share * weight / whole, (Evidence(doing, subject=name, device=device), *why))
            for name, weight in users.items()
        ]
