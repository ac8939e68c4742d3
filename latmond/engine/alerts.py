"""Decides when a person is told: when some trouble has lasted, again if it gets worse, and at its end."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from latmond.engine.alert_conditions import model_key
from latmond.engine.incidents import SAME_INCIDENT_SECONDS
from latmond.engine.inputs import Moment
from latmond.model.alerts import RULES, Alert, Severity
from latmond.model.events import Change, Event, Finding, Topic
from latmond.model.snapshot import LlmView

_ENDS_AFTER_WAITS = 2.5
_DRAIN = 0.5
"""A lull takes this share of its length off a wait, so that blips never add up to an alert."""
_RATIO_SECONDS = 7 * 86400
_MAX_RATIOS = 64


@dataclass
class _Firing:
    alert: Alert
    seen: float
    """When its trouble was last seen, in Unix seconds."""
    calm: float = 0.0
    """The seconds since then in which it would have been seen."""


def _event(now: float, change: Change, alert: Alert) -> Event:
    return Event(now, change, Finding(Topic.ALERT, alert.name), alert=alert)


class AlertTracker:
    def __init__(self) -> None:
        self.gpu_ratios: dict[str, tuple[float, float]] = {}
        """For each model in each server, the largest share that it has lately had on a GPU, and when."""
        self._firing: dict[str, _Firing] = {}
        """By group."""
        self._pending: dict[str, tuple[float, float]] = {}
        """By rule: for how many seconds its condition has held, and since when."""
        self._delayed: dict[str, tuple[Alert, float]] = {}
        """By rule: an event that is held back, and until when."""
        self._held: Collection[str] = ()
        self._at: float | None = None

    @property
    def firing(self) -> tuple[Alert, ...]:
        return tuple(each.alert for each in self._firing.values())

    def restore(self, alerts: Iterable[Alert], last_seen: float, grace: float) -> Iterator[Event]:
        """The detectors need `grace` seconds to see again what they saw before the restart."""
        for alert in alerts:
            if alert.name in RULES and alert.group not in self._firing:
                self._firing[alert.group] = _Firing(alert, last_seen, -grace)
                yield _event(last_seen, Change.RESUMED, alert)

    def gap(self) -> None:
        self._at = None

    def follow_models(self, servers: Iterable[LlmView], now: float) -> dict[str, float]:
        best = {name: each for name, each in self.gpu_ratios.items() if now - each[1] < _RATIO_SECONDS}
        for view in servers:
            for name, model in view.models.items():
                key = model_key(view, name)
                if model.gpu_ratio is not None and model.gpu_ratio >= best.get(key, (0, 0))[0]:
                    best[key] = model.gpu_ratio, now
        self.gpu_ratios = dict(list(best.items())[-_MAX_RATIOS:])
        return {name: ratio for name, (ratio, _) in best.items()}

    def follow(
        self, at: Moment, holding: Mapping[str, Alert], undecided: Collection[str], wait: float
    ) -> list[Event]:
        """`holding` has the alerts whose conditions hold now, and `undecided` the groups with no verdict."""
        passed, self._at = 0 if self._at is None else at.monotonic - self._at, at.monotonic
        # One that fires stays in its group, even if its cause has come to suggest another.
        groups = {each.alert.name: group for group, each in self._firing.items()}
        holding = {
            name: replace(alert, group=groups.get(name, alert.group))
            for name, alert in self._after_delays(holding, at.monotonic).items()
        }
        for name in {*holding, *self._pending}:
            held, since = self._pending.pop(name, (0, at.wall))
            held += passed if name in self._held else -_DRAIN * passed
            if name in holding or held > 0:
                self._pending[name] = min(max(held, 0), RULES[name].waits * wait), since
        self._held = set(holding)
        events = [*self._start(at.wall, holding, wait)]
        for group, firing in list(self._firing.items()):
            if not self._goes_on(firing, holding, at.wall) and group not in undecided:
                firing.calm += passed
            if firing.calm >= min(_ENDS_AFTER_WAITS * wait, SAME_INCIDENT_SECONDS):
                del self._firing[group]
                self._pending.pop(firing.alert.name, None)
                if RULES[firing.alert.name].has_end:
                    ended = replace(firing.alert, ended=max(firing.seen, firing.alert.since), replaces=None)
                    events.append(_event(at.wall, Change.ENDED, ended))
        return events

    def _after_delays(self, holding: Mapping[str, Alert], now: float) -> dict[str, Alert]:
        due = {name: alert for name, alert in holding.items() if not RULES[name].delay}
        for name in holding.keys() - due.keys():
            self._delayed.setdefault(name, (holding[name], now + RULES[name].delay))
        for name, (alert, until) in list(self._delayed.items()):
            if any(other.name in holding for other in RULES[name].muted_by):
                del self._delayed[name]
            elif now >= until:
                del self._delayed[name]
                due[name] = alert
        return due

    def _start(self, now: float, holding: Mapping[str, Alert], wait: float) -> Iterator[Event]:
        for name, rule in RULES.items():
            if not (alert := holding.get(name)):
                continue
            held, since = self._pending[name]
            told = {each.name for each in self.firing}
            known = self._firing.get(alert.group)
            muted = any(other.name in holding or other.name in told for other in rule.muted_by)
            if muted or (known and not rule.severity.outranks(known.alert.severity)):
                self._pending[name] = 0, since  # Time that another alert covers is no part of its wait.
                continue
            if held < rule.waits * wait:
                continue
            since = min(alert.since, since, known.alert.since if known else now)
            alert = replace(alert, since=since, replaces=known.alert.name if known else None)
            self._firing[alert.group] = _Firing(alert, now)
            yield _event(now, Change.BEGAN, alert)

    def _goes_on(self, firing: _Firing, holding: Mapping[str, Alert], now: float) -> bool:
        """Other trouble of its group is the same trouble, unless it is slight and could last for days."""
        told = firing.alert
        if (own := holding.get(told.name)) and (own.cause, own.culprit) != (told.cause, told.culprit):
            firing.alert = replace(own, since=told.since, replaces=told.replaces)
        if not (
            own
            or any(
                each.group == told.group and each.severity is not Severity.INFO for each in holding.values()
            )
        ):
            return False
        firing.seen, firing.calm = now, 0
        return True
