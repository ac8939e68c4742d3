"""Feeds the host's load to the pressure detectors."""

from latmond.detect.cause.host_load import HostLoad
from latmond.detect.cause.rules import MACOS_CRITICAL, memory_evidence
from latmond.detect.pressure import PressureDetector
from latmond.model.evidence import Evidence, Fact
from latmond.model.readings import Quantity, Values

_THROTTLED_SHARE = 0.2
_SAMPLES = 8
# A canary's weights stay in RAM while a mapped model is read from disk again and again. Loading a model
# stalls on memory for a while too, so that takes longer to count.
_STALLS = {"cpu": ("a CPU", 0.4, 2, 2), "memory": ("memory", 0.2, 6, _SAMPLES)}


class PressureTracker:
    """The scheduler shields a short canary from other sessions' load, so these count in their own right."""

    def __init__(self) -> None:
        self._stalls: dict[str, PressureDetector] = {}
        self._throttled: dict[str, PressureDetector] = {}
        self._paging = PressureDetector()
        self._paging_evidence: tuple[Evidence, ...] = ()

    def observe(self, values: Values, host: HostLoad) -> None:
        """Once a sample. What is no longer measured is forgotten."""
        for resource, (_, enter, majority, window) in _STALLS.items():
            if (share := host.stalled.get(resource)) is None:
                self._stalls.pop(resource, None)
            else:
                fresh = PressureDetector(enter=enter, majority=majority, window=window)
                self._stalls.setdefault(resource, fresh).observe(share)
        if self._paging.observe(
            bool(host.paging_bytes_per_second) or host.memory_pressure_level >= MACOS_CRITICAL
        ).high:
            self._paging_evidence = memory_evidence(host)
        before, self._throttled = self._throttled, {}
        for (name,), share in values.get(Quantity.PROCESS_THROTTLED, {}).items():
            self._throttled[name] = before.get(name) or PressureDetector(enter=_THROTTLED_SHARE)
            self._throttled[name].observe(share)

    @property
    def stalling(self) -> bool:
        """Probes taken now would spoil a baseline. Another cgroup's quota does not touch them."""
        return any(each.verdict.suspect for each in (*self._stalls.values(), self._paging))

    @property
    def suspect(self) -> bool:
        return self.stalling or any(each.verdict.suspect for each in self._throttled.values())

    @property
    def high(self) -> bool:
        """The latest sample was high."""
        return any(
            each.verdict.high for each in (*self._stalls.values(), *self._throttled.values(), self._paging)
        )

    def evidence(self) -> tuple[Evidence, ...]:
        found = [
            Evidence(Fact.WAITING, each.verdict.share or 0, window=_SAMPLES, subject=_STALLS[resource][0])
            for resource, each in self._stalls.items()
            if each.verdict.alarm
        ]
        found += self._paging_evidence if self._paging.verdict.alarm else ()
        # Every process of a throttled cgroup shows the same share: name only the first few.
        held = {name: each.verdict.share or 0 for name, each in self._throttled.items() if each.verdict.alarm}
        if held:
            names = ", ".join(list(held)[:3]) + (" and others" if len(held) > 3 else "")
            found.append(Evidence(Fact.QUOTA, max(held.values()), window=_SAMPLES, subject=names))
        return tuple(found)
