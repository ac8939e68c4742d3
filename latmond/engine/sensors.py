"""The latest result of each sensor, and the readings and leak histories that follow from them."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace

from latmond.engine.inputs import Moment, SensorResult
from latmond.engine.leaks import LeakTracker
from latmond.model.readings import Quantity, Reading, Sample, Values
from latmond.model.records import LeakRecord
from latmond.model.snapshot import LeakView, SensorView

_MOMENTARY = (Quantity.DEVICE_BUSY, Quantity.DEVICE_POWER, Quantity.DEVICE_CLOCK)


class SensorMonitors:
    def __init__(self) -> None:
        self.values: Values = {}
        """The readings of all sensors whose sample is still current."""
        self._views: dict[str, SensorView] = {}
        self._samples: dict[str, tuple[float, Sample]] = {}
        self._leaks: dict[str, LeakTracker] = {}

    def keep_only(self, sensors: Collection[str]) -> None:
        for by_sensor in (self._views, self._samples, self._leaks):
            for name in by_sensor.keys() - set(sensors):
                del by_sensor[name]
        self._merge()

    def gap(self, now: float) -> None:
        """No sensor could answer meanwhile, so each gets its whole time again."""
        self._samples = {name: (now, sample) for name, (_, sample) in self._samples.items()}

    def expire(self, oldest: float) -> None:
        """Withdraws the samples that arrived before that monotonic time."""
        for name in [name for name, (arrived, _) in self._samples.items() if arrived < oldest]:
            del self._samples[name]
            self._views[name] = replace(self._views[name], error="its last sample is too old")
            self._merge()

    def observe(self, at: Moment, results: Collection[SensorResult]) -> None:
        for result in results:
            self._record(at, result)
        self._merge()
        for result in {each.sensor: each for each in results}.values():
            if result.sample and (result.sample.uses or result.sensor in self._leaks):
                tracker = self._leaks.setdefault(result.sensor, LeakTracker())
                tracker.observe(result.sample.uses, result.arrived, self.values)

    def refresh(self, readings: Collection[Reading]) -> None:
        """Newer values for readings that a sensor gives. They stand until the next round."""
        for quantity, value, labels in readings:
            if labels in self.values.get(quantity, ()):
                self.values = {**self.values, quantity: {**self.values[quantity], labels: value}}

    def at_peak(self, results: Collection[SensorResult]) -> Values:
        """`values`, with the gauges of a sensor that was read several times as they were at its busiest."""
        readings = [each.sample.readings for each in results if each.sample]
        if len(readings) <= len({each.sensor for each in results}):
            return self.values
        gauges = {quantity: dict(self.values.get(quantity, {})) for quantity in _MOMENTARY}
        for quantity, value, labels in itertools.chain(*readings):
            if labels in gauges.get(quantity, ()):
                gauges[quantity][labels] = max(value, gauges[quantity][labels])
        return {**self.values, **gauges}

    def _record(self, at: Moment, result: SensorResult) -> None:
        name = result.sensor
        before = self._views.pop(name, SensorView(name))
        if result.sample:
            self._views[name] = SensorView(name, None, before.failures, result.seconds, at.wall)
            self._samples[name] = result.arrived, result.sample
            return
        self._samples.pop(name, None)
        # Having nothing to read is a fault only in a sensor that once had something.
        if not result.unavailable or before.last_success_timestamp:
            failures = before.failures + 1
            self._views[name] = SensorView(
                name, result.error, failures, result.seconds, before.last_success_timestamp
            )

    def _merge(self) -> None:
        values: dict[Quantity, dict[tuple[str, ...], float]] = {}
        for name in sorted(self._samples):
            for quantity, value, labels in self._samples[name][1].readings:
                if math.isfinite(value):
                    values.setdefault(quantity, {})[labels] = value
        self.values = values

    def restore(self, leaks: Collection[LeakRecord]) -> None:
        for sensor in {record.sensor for record in leaks} - self._leaks.keys():
            self._leaks[sensor] = LeakTracker(record for record in leaks if record.sensor == sensor)

    def leak_records(self) -> list[LeakRecord]:
        return [record for sensor, tracker in self._leaks.items() for record in tracker.records(sensor)]

    def leak_views(self) -> tuple[LeakView, ...]:
        return tuple(
            view for name, each in self._leaks.items() if name in self._samples for view in each.views()
        )

    def views(self) -> tuple[SensorView, ...]:
        return tuple(self._views[name] for name in sorted(self._views))
