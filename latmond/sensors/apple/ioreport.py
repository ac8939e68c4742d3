"""Activity of the GPU and the Neural Engine, and the energy of each part of the chip, from IOReport."""

from collections.abc import Iterator

from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.apple.channels import GPU, NPU, REQUEST, Report, parse_report
from latmond.sensors.apple.rails import Rails
from latmond.sensors.apple.residency import busiest, mean_clock, spent
from latmond.sensors.helper import Connect
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import known

MODULE = "latmond.sensors.apple.ioreport_child"

_SLEEP_SECONDS = 0.5  # The two clocks are not read at the same instant.


class IOReportSensor:
    name = "ioreport"

    def __init__(self, connect: Connect) -> None:
        self._link = connect(MODULE)
        self._screen = RangeCheck()
        self._rails = Rails(self._screen)
        self._last: Report | None = None

    def read(self, now: float) -> Sample:
        # After a failure there may be a new subscription, whose counters need not continue the old ones.
        before, self._last = self._last, None
        report = parse_report(self._link.ask(REQUEST))
        if not (report.rails or report.gpus or report.neural_clusters):
            raise UnavailableError("IOReport has no energy or activity channels that latmond knows")
        self._last = report
        readings: list[Reading] = []
        if NPU in report.rails or report.neural_clusters:
            readings.append(Reading(Quantity.DEVICE_INFO, 1, (NPU, "Apple Neural Engine", "", "")))
        if before and abs(report.asleep - before.asleep) < _SLEEP_SECONDS:
            readings += self._activity(before, report)
        else:
            self._rails.forget()
        readings += self._rails.update(report)
        return Sample((*readings, self._screen.reading(self.name)))

    def close(self) -> None:
        self._last = None
        self._link.close()

    def _activity(self, before: Report, report: Report) -> Iterator[Reading]:
        if gpu := busiest(spent(before.gpus, report.gpus, self._screen)):
            share, states = gpu
            clock = mean_clock(states, report.gpu_clocks)
            yield from known({Quantity.DEVICE_BUSY: share, Quantity.DEVICE_CLOCK: clock}, GPU)
        if cluster := busiest(spent(before.neural_clusters, report.neural_clusters, self._screen)):
            yield Reading(Quantity.DEVICE_BUSY, cluster[0], (NPU,))
