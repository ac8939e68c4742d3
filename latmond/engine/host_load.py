"""Turns each sample's readings into the host's load, in which causes are sought."""

from collections.abc import Sequence
from dataclasses import replace

from latmond.core.rates import Rates
from latmond.core.workloads import OWN_PROCESSES, matches
from latmond.detect.cause.host_load import HostLoad
from latmond.model.devices import CPU, POOL_KINDS, DeviceKind, devices_in, kind_of
from latmond.model.evidence import Evidence, Fact
from latmond.model.readings import Quantity as Q
from latmond.model.readings import Values, value_of

_COUNTERS = (Q.PROCESS_ENGINE, Q.DEVICE_THROTTLED, Q.DEVICE_RESETS, Q.SWAP_IN, Q.CGROUP_CPU_THROTTLED)
_FAULT_SAMPLES = 60


def _by_name(values: Values, quantity: Q) -> dict[str, float]:
    return {labels[0]: value for labels, value in values.get(quantity, {}).items()}


class HostLoadTracker:
    def __init__(self) -> None:
        self.host = HostLoad()
        self._rates = {quantity: Rates[tuple[str, ...]]() for quantity in _COUNTERS}
        self._faults: dict[str, tuple[Evidence, int]] = {}
        self._resets: dict[str, int] = {}
        """For how many more samples each device's last reset can explain slowness."""

    def fault(self, device: str, evidence: Evidence) -> None:
        self._faults[device] = evidence, _FAULT_SAMPLES

    def observe(self, values: Values, now: float, expected: Sequence[str], *, hide_expected: bool) -> None:
        rates = {q: each.update(now, values.get(q, {})) for q, each in self._rates.items()}
        self._faults = {device: (why, left - 1) for device, (why, left) in self._faults.items() if left}
        self._resets = {device: left - 1 for device, left in self._resets.items() if left}
        self._resets |= {device: _FAULT_SAMPLES for (device,), rate in rates[Q.DEVICE_RESETS].items() if rate}
        own = (*OWN_PROCESSES, *expected) if hide_expected else OWN_PROCESSES
        engines = rates[Q.PROCESS_ENGINE]
        busy = _by_name(values, Q.DEVICE_BUSY)
        for (name, device), share in engines.items():
            if matches(name, own) and device in busy:
                busy[device] = max(0, busy[device] - share)
        cores, quota = _by_name(values, Q.PROCESS_CPU), _by_name(values, Q.PROCESS_THROTTLED)
        if held := rates[Q.CGROUP_CPU_THROTTLED].get(()):
            quota.setdefault("latmond", min(held, 1))
        holders = {
            name
            for quantity in (Q.PROCESS_DEVICE_OPEN, Q.PROCESS_MEMORY)
            for (name, where), amount in values.get(quantity, {}).items()
            if amount
            and (POOL_KINDS.get(where) if quantity is Q.PROCESS_MEMORY else kind_of(where)) is DeviceKind.NPU
        }
        names = {*cores, *holders, *(name for name, _ in engines)}
        host = HostLoad(
            cpu_count=value_of(values, Q.CPU_CORES) or 1,
            cores={name: used for name, used in cores.items() if not matches(name, own)},
            busy={device: share for device, share in busy.items() if device == CPU or not hide_expected},
            engines={key: share for key, share in engines.items() if not matches(key[0], own)},
            npu_holders=tuple(sorted(name for name in holders if not matches(name, own))),
            tracked_cores=sum(cores.values()),
            expected=frozenset(name for name in names if matches(name, expected)),
            untimed={
                reason: count for reason, count in _by_name(values, Q.GPU_UNTIMED_PROCESSES).items() if count
            },
            sensed=frozenset([*devices_in(values), *busy, *(device for _, device in engines)]),
            stalled=_by_name(values, Q.PRESSURE_RATIO),
            quota=quota,
            throttled=rates[Q.DEVICE_THROTTLED],
            swap_in_bytes_per_second=rates[Q.SWAP_IN].get((), 0),
            memory_pressure_level=value_of(values, Q.MEMORY_PRESSURE_LEVEL) or 0,
        )
        # A GPU is back at work within seconds of a reset, so expected work still explains its slowness.
        faults = {
            device: Evidence(Fact.DEVICE_RESET, device=device)
            for device in self._resets
            if not host.only_expected(host.loads(device))
        }
        self.host = replace(host, faults=faults | {device: why for device, (why, _) in self._faults.items()})
