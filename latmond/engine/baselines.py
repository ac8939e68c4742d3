"""Every baseline by its conditions, and the comparison of each with the one from before an upgrade."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from latmond.detect.latency.baseline import Baseline
from latmond.model.records import MAX_BASELINES, BaselineCommand, BaselineKey, BaselineRecord, Reference

_RECOVERED = 0.5  # of the tolerated loss, so that a borderline one does not flap


class BaselineRegistry:
    def __init__(self) -> None:
        self._records: dict[BaselineKey, BaselineRecord] = {}
        """In the order of their last use."""
        self._live: dict[BaselineKey, Baseline] = {}

    def load(self, records: Iterable[BaselineRecord]) -> None:
        """If the store opens late, what it holds outranks the little that was learned meanwhile."""
        stored = {record.conditions: record for record in records}
        learned = {key: record for key, record in self._records.items() if key not in stored}
        self._records = stored
        for key, record in learned.items():
            self._records[key] = replace(record, reference=record.reference or self._reference(key))
        self._live = {key: each for key, each in self._live.items() if key in learned}

    def record(self, conditions: BaselineKey) -> BaselineRecord | None:
        return self._records.get(conditions)

    def baseline(self, conditions: BaselineKey) -> Baseline | None:
        if conditions not in self._live and (record := self._records.get(conditions)):
            self._live[conditions] = Baseline.restore(record.state)
        return self._live.get(conditions)

    def _reference(self, conditions: BaselineKey) -> Reference | None:
        """A loss that was never accepted is still measured from where it began."""
        for other, record in reversed(self._records.items()):
            if replace(other, software=conditions.software) == conditions:
                if record.regressed:
                    return record.reference
                if not record.provisional:
                    return Reference(other.software, record.seconds, record.tolerated_ratio)
        return None

    def update(self, conditions: BaselineKey, baseline: Baseline, now: float) -> None:
        self._live[conditions] = baseline
        if not (thresholds := baseline.thresholds):
            return
        last = self._records.pop(conditions, None)
        reference = last.reference if last else self._reference(conditions)
        seconds, regressed = math.exp(thresholds.level), bool(last and last.regressed)
        if reference and not thresholds.provisional:
            tolerated = (reference.tolerated_ratio - 1) * (_RECOVERED if regressed else 1)
            regressed = seconds > reference.seconds * (1 + tolerated)
        self._records[conditions] = BaselineRecord(
            conditions, now, seconds, thresholds.provisional, math.exp(thresholds.slow), reference, regressed
        )
        if len(self._records) > MAX_BASELINES:
            self._forget(next(iter(self._records)))

    def _forget(self, conditions: BaselineKey) -> None:
        self._records.pop(conditions, None)
        self._live.pop(conditions, None)

    def apply_command(self, command: BaselineCommand) -> None:
        for conditions in filter(command.covers, {*self._records, *self._live}):
            if command.action == "reset":
                self._forget(conditions)
            elif record := self._records.get(conditions):
                self._records[conditions] = replace(record, reference=None, regressed=False)

    def changed(self, written: Mapping[BaselineKey, float]) -> list[BaselineRecord]:
        """Those in use, apart from any whose `updated` is as in `written`."""
        records = (self._records[key] for key in self._live.keys() & self._records.keys())
        return [
            self._stored(each.conditions) for each in records if each.updated != written.get(each.conditions)
        ]

    def _stored(self, conditions: BaselineKey) -> BaselineRecord:
        """A live baseline is refitted only now and then, so its figure lags the samples that are stored."""
        record, state = self._records[conditions], self._live[conditions].state()
        thresholds = Baseline.restore(state).thresholds
        return replace(
            record, state=state, seconds=math.exp(thresholds.level) if thresholds else record.seconds
        )
