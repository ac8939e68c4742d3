"""Feeds the sensors' samples to the pressure detectors."""

from collections.abc import Mapping

from latmond.detect.pressure import WINDOW, PressureDetector
from latmond.model.evidence import Evidence, Fact
from latmond.model.readings import Quantity, Values, value_of

_THROTTLED_SHARE = 0.2
# A canary's weights stay in RAM while a mapped model is read from disk again and again.
_STALLS = {"cpu": (0.4, "a CPU"), "memory": (0.2, "memory")}


class PressureTracker:
    """The scheduler shields a short canary from other sessions' load, so these count in their own right."""

    def __init__(self) -> None:
        self._stalls: dict[str, PressureDetector] = {}
        self._throttled: dict[str, PressureDetector] = {}

    def observe(self, values: Values) -> None:
        """Once a sample. What is no longer measured is forgotten."""
        for resource, (enter, _) in _STALLS.items():
            if (share := value_of(values, Quantity.PRESSURE_RATIO, resource)) is None:
                self._stalls.pop(resource, None)
            else:
                self._stalls.setdefault(resource, PressureDetector(enter=enter)).observe(share)
        shares: Mapping[tuple[str, ...], float] = values.get(Quantity.PROCESS_THROTTLED, {})
        before, self._throttled = self._throttled, {}
        for (name,), share in shares.items():
            self._throttled[name] = before.get(name) or PressureDetector(enter=_THROTTLED_SHARE)
            self._throttled[name].observe(share)

    @property
    def stalling(self) -> bool:
        """Probes taken now would spoil a baseline. Another cgroup's quota does not touch them."""
        return any(each.verdict.suspect for each in self._stalls.values())

    @property
    def suspect(self) -> bool:
        return self.stalling or any(each.verdict.suspect for each in self._throttled.values())

    @property
    def high(self) -> bool:
        """The latest sample was high."""
        return any(each.verdict.high for each in (*self._stalls.values(), *self._throttled.values()))

    def evidence(self) -> tuple[Evidence, ...]:
        found = [
            Evidence(Fact.WAITING, each.verdict.share or 0, window=WINDOW, subject=_STALLS[resource][1])
            for resource, each in self._stalls.items()
            if each.verdict.alarm
        ]
        # Every process of a throttled cgroup shows the same share: name only the first few.
        held = {name: each.verdict.share or 0 for name, each in self._throttled.items() if each.verdict.alarm}
        if held:
            names = ", ".join(list(held)[:3]) + (" and others" if len(held) > 3 else "")
            found.append(Evidence(Fact.QUOTA, max(held.values()), window=WINDOW, subject=names))
        return tuple(found)
