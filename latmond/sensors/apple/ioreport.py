"""Activity of the GPU and the Neural Engine, and the energy of each part of the chip, from IOReport."""

from collections.abc import Iterator, Mapping, Sequence

from latmond.model.devices import FIRST_GPU, FIRST_NPU, Device
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.apple.channels import REQUEST, Counters, Key, States, parse_report
from latmond.sensors.apple.rails import Rails
from latmond.sensors.helper import Connect
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import readings_of

MODULE = "latmond.sensors.apple.ioreport_child"

_IDLE = frozenset({"OFF", "IDLE", "DOWN", "INACT"})
_SLEEP_SECONDS = 0.5  # The two clocks are not read at the same instant.


class IOReportSensor:
    name = "ioreport"

    def __init__(self, connect: Connect) -> None:
        self._link = connect(MODULE)
        self._ranges = RangeCheck()
        self._rails = Rails(self._ranges)
        self._last: Counters | None = None

    def read(self, now: float) -> Sample:
        # After a failure there may be a new subscription, whose counters need not continue the old ones.
        before, self._last = self._last, None
        report = parse_report(self._link.ask(REQUEST))
        if not (report.rails or report.gpus or report.neural_clusters):
            raise UnavailableError("IOReport has no energy or activity channels that latmond knows")
        self._last = report
        readings: list[Reading] = []
        if FIRST_NPU in report.rails or report.neural_clusters:
            readings.append(Device(FIRST_NPU, "Apple Neural Engine").reading())
        if before and abs(report.asleep - before.asleep) < _SLEEP_SECONDS:
            readings += self._activity(before, report)
        else:
            self._rails.forget()
        readings += self._rails.update(report)
        return Sample((*readings, self._ranges.reading(self.name)))

    def close(self) -> None:
        self._last = None
        self._link.close()

    def _activity(self, before: Counters, report: Counters) -> Iterator[Reading]:
        if gpu := _busiest(_spent(before.gpus, report.gpus, self._ranges)):
            share, states = gpu
            clock = _mean_clock(states, report.gpu_clocks)
            yield from readings_of({Quantity.DEVICE_BUSY: share, Quantity.DEVICE_CLOCK: clock}, FIRST_GPU)
        if cluster := _busiest(_spent(before.neural_clusters, report.neural_clusters, self._ranges)):
            yield Reading(Quantity.DEVICE_BUSY, cluster[0], (FIRST_NPU,))


def _spent(before: Mapping[Key, States], after: Mapping[Key, States], ranges: RangeCheck) -> list[States]:
    """The ticks that each channel's states gained. Channels that are new, reset or still are left out."""
    found = []
    for key, states in after.items():
        earlier = before.get(key, ())
        if any(ticks < 0 for _, ticks in states):
            ranges.rejected += 1
        elif [name for name, _ in earlier] == [name for name, _ in states]:
            gains = [new - old for (_, old), (_, new) in zip(earlier, states, strict=True)]
            if any(gains) and min(gains) >= 0 and all(ticks >= 0 for _, ticks in earlier):
                found.append(tuple((name, gain) for (name, _), gain in zip(states, gains, strict=True)))
    return found


def _busiest(channels: Sequence[States]) -> tuple[float, States] | None:
    """The highest busy share, and its channel. Not the mean: a Max lists an ANE cluster that never runs."""
    # With no state that is known to be idle, a channel would always read fully busy.
    known = (states for states in channels if any(name in _IDLE for name, _ in states))
    return max(((sum(_active(each)) / sum(n for _, n in each), each) for each in known), default=None)


def _mean_clock(states: States, clocks: Sequence[int]) -> float | None:
    """Hertz while it ran. None if it did not run, or ran in a state whose clock is unknown."""
    active = _active(states)
    used = [(ticks, clocks[i] if i < len(clocks) else 0) for i, ticks in enumerate(active) if ticks]
    if not used or not all(hertz for _, hertz in used):
        return None
    return sum(ticks * hertz for ticks, hertz in used) / sum(active)


def _active(states: States) -> list[int]:
    return [ticks for name, ticks in states if name not in _IDLE]
