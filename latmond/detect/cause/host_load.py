"""What the sensors saw in one sample interval, and who was loading which device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

AT_WORK_CORES = 0.05
"""An idle server uses none. One that feeds a GPU uses at least this."""
AT_WORK_SHARE = 0.02
UNEXPLAINED = 0.3
NOTABLE_SHARE = 0.1
NOTABLE_CORES = 0.3
OF_ALL = 0.25
"""A process with less than this part of all the load is a bystander."""
_COMPOSITOR = "WindowServer"


class Load(NamedTuple):
    process: str | None
    """None if latmond cannot see whose it is."""
    device: str
    share: float
    evidence: str


@dataclass(frozen=True)
class HostLoad:
    """Shares are of the interval. latmond's own processes are left out."""

    cpu_count: float = 1
    cores: Mapping[str, float] = field(default_factory=dict)
    """By process."""
    tracked_cores: float = 0
    """Of all tracked processes, with those left out of `cores`."""
    busy: Mapping[str, float] = field(default_factory=dict)
    """By device."""
    engines: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """By process and device."""
    npu_holders: tuple[str, ...] = ()
    expected: frozenset[str] = frozenset()
    unreadable: int = 0
    """Processes whose use of the GPU is hidden."""
    rocm: int = 0
    stalled: Mapping[str, float] = field(default_factory=dict)
    """By resource."""
    quota: Mapping[str, float] = field(default_factory=dict)
    """How much a CPU quota held back each process."""
    throttled: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    """By device and reason."""
    swap_in_bytes_per_second: float = 0
    memory_pressure_level: float = 0
    faults: Mapping[str, str] = field(default_factory=dict)
    """What went wrong lately, by device."""

    @property
    def blind_spot(self) -> str | None:
        """Why some of the GPU's use has no name."""
        if self.rocm:
            return "ROCm is in use, and records no GPU time by process"
        return f"the GPU use of {self.unreadable} processes cannot be read" if self.unreadable else None

    def loads(self, device: str | None = None) -> list[Load]:
        """Those that matter, on one device or on the whole chip, largest first."""
        devices = [device] if device else {"cpu", *self.busy, *(each for _, each in self.engines)}
        found = [load for each in sorted(devices) for load in self._loads(each)]
        least = OF_ALL * sum(load.share for load in found)
        found.sort(key=lambda load: -load.share)
        return found[:1] + [load for load in found[1:] if load.share >= least]

    def suspects(self, device: str | None = None) -> list[Load]:
        """The loads to blame. One that is smaller than what may be hidden on a GPU is a bystander."""
        loads = self.loads(device)
        if not (blind := self.blind_spot) or not (device or "gpu").startswith("gpu"):
            return loads
        gpus = [device] if device else [each for each in self.busy if each.startswith("gpu")]
        gauged = (self._rest(gpu) for gpu in gpus if gpu in self.busy)
        hidden = max(gauged, default=UNEXPLAINED)
        if not loads or hidden < NOTABLE_SHARE:
            return loads
        kept = [load for load in loads if load.share >= hidden or load.process in {None, *self.expected}]
        return kept or [Load(None, device or "gpu", hidden, blind)]

    def only_expected(self, loads: list[Load]) -> bool:
        return bool(loads) and all(load.process in self.expected for load in loads)

    def _rest(self, device: str) -> float:
        timed = sum(min(share, 1) for (_, on), share in self.engines.items() if on == device)
        return self.busy.get(device, 0) - timed

    def _cpu_loads(self) -> list[Load]:
        loads = [
            Load(name, "cpu", cores / self.cpu_count, f"{name} uses {cores:.1f} CPU cores")
            for name, cores in self.cores.items()
            if cores >= NOTABLE_CORES
        ]
        rest = self.busy.get("cpu", 0) - max(self.tracked_cores, sum(self.cores.values())) / self.cpu_count
        if rest >= UNEXPLAINED:
            evidence = f"short-lived or untracked processes use {rest * self.cpu_count:.1f} CPU cores"
            loads.append(Load(None, "cpu", rest, evidence))
        return loads

    def _loads(self, device: str) -> list[Load]:
        if device == "cpu":
            return self._cpu_loads()
        timed = {name: min(share, 1) for (name, on), share in self.engines.items() if on == device}
        # macOS charges its compositor for the time that it waits behind long kernels.
        if working := [
            name for name in timed if name in self.expected - {_COMPOSITOR} and timed[name] >= AT_WORK_SHARE
        ]:
            waited = timed.pop(_COMPOSITOR, 0)
            most = max(working, key=timed.__getitem__)
            timed[most] = min(timed[most] + waited, 1)
        loads = [
            Load(name, device, share, f"{name} runs on {device} {share:.0%} of the time")
            for name, share in timed.items()
            if share >= NOTABLE_SHARE
        ]
        rest = self._rest(device)
        return loads + (self._untimed(device, rest) if rest >= UNEXPLAINED else [])

    def _untimed(self, device: str, share: float) -> list[Load]:
        gauge = f"{device} reads {self.busy[device]:.0%} busy"
        if device.startswith("npu"):
            names, why = list(self.npu_holders), "it gives no time by process"
        elif blind := self.blind_spot:
            names, why = sorted(n for n in self.expected if self.cores.get(n, 0) >= AT_WORK_CORES), blind
        else:
            return []
        if not names:
            return [Load(None, device, share, f"{gauge}, but {why}")]
        doing = "has it open" if device.startswith("npu") else "is at work"
        return [
            Load(name, device, share / len(names), f"{gauge} and {name} {doing}; {why}") for name in names
        ]
