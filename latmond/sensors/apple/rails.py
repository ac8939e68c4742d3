"""Joules and watts from energy counters that macOS may publish late, in batches, or not at all."""

from collections import defaultdict
from collections.abc import Iterator

from latmond.model.devices import CPU, FIRST_GPU, FIRST_NPU
from latmond.model.readings import Quantity, Reading
from latmond.sensors.apple.channels import DRAM, Counters, Energy, Key
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import readings_of, total

STALE_SECONDS = 10.0
_SHORTEST_SECONDS = 0.05  # Publications closer than this are parts of one batch.


class _Counter:
    """One channel, as of its latest publication."""

    def __init__(self, joules: float, stamp: float | None, now: float) -> None:
        self.joules, self._stamp = joules, stamp
        self._time = now if stamp is None else stamp
        # Until its value has a known and recent time, growth could have come from any span.
        self._anchored = stamp is not None and now - stamp <= STALE_SECONDS
        self._published = False
        self._polled = now
        self.watts: float | None = None

    def is_fresh(self, now: float) -> bool:
        return self._published and now - self._time <= STALE_SECONDS

    def update(
        self, joules: float, stamp: float | None, now: float, may_idle: bool, ranges: RangeCheck
    ) -> float:
        """The joules to count. With `may_idle`, an unchanged counter means no power and is not stale."""
        polled, self._polled = self._polled, now
        restamped = stamp is not None and stamp != self._stamp
        if joules == self.joules and not (may_idle and (restamped or stamp is None)):
            if restamped and not self._published:
                self._anchored = False
            return 0
        # A driver that changes the value and not the stamp does not keep its stamps.
        time = stamp if stamp is not None and restamped else now
        span, gained = time - self._time, joules - self.joules
        if 0 <= span < _SHORTEST_SECONDS:
            return 0
        valid = self._anchored and span > 0 and ranges.check(Quantity.DEVICE_POWER, gained / span) is not None
        # A catch-up is real energy, but its mean says nothing about now.
        self.watts = gained / span if valid and polled - self._time <= STALE_SECONDS else None
        self.joules, self._stamp, self._time = joules, stamp, time
        self._anchored = self._published = True
        return gained if valid else 0


class Rails:
    """Each device's energy and power. Its total survives a reset of the counters, and so never falls."""

    def __init__(self, ranges: RangeCheck) -> None:
        self._ranges = ranges
        self._counters: dict[Key, _Counter] = {}
        self._joules: dict[str, float] = defaultdict(float)

    def forget(self) -> None:
        """Leaves out the time until the next report."""
        self._counters = {}

    def update(self, report: Counters) -> Iterator[Reading]:
        before, self._counters = self._counters, {}
        moved = {
            device
            for device, channels in report.rails.items()
            for key, energy in channels.items()
            if key in before and energy.joules is not None and energy.joules > before[key].joules
        }
        for device, channels in report.rails.items():
            for key, energy in channels.items():
                may_idle = _may_idle(device, key, moved)
                self._joules[device] += self._advance(key, before.get(key), energy, report.awake, may_idle)
            counters = [self._counters.get(key) for key in channels]
            if all(counter and counter.is_fresh(report.awake) for counter in counters):
                watts = [counter.watts for counter in counters if counter]
                power = None if None in watts else total(watts)
                yield from readings_of(
                    {Quantity.DEVICE_ENERGY: self._joules[device], Quantity.DEVICE_POWER: power}, device
                )

    def _advance(self, key: Key, counter: _Counter | None, energy: Energy, now: float, idle: bool) -> float:
        if energy.joules is None:
            self._ranges.rejected += 1
            return 0
        if counter is None or energy.joules < counter.joules:
            self._counters[key] = _Counter(energy.joules, energy.published, now)
            return 0
        self._counters[key] = counter
        return counter.update(energy.joules, energy.published, now, idle, self._ranges)


def _may_idle(device: str, key: Key, moved: set[str]) -> bool:
    """A running Mac's CPU and DRAM always draw power, so when they stand still the counters are frozen."""
    if device in (FIRST_GPU, FIRST_NPU):
        # `GPU Energy` comes from the GPU's own driver, which does not freeze with the rest.
        return key[1].endswith("GPU Energy") or bool(moved & {CPU, DRAM})
    return device in moved
