"""Raises and clears the latency alarm of one canary. docs/detection.md explains the rules."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import median

from latmond.core.stats import clamp
from latmond.detect.latency.baseline import FIRST_VERDICT as FIRST_VERDICT
from latmond.detect.latency.baseline import HELD_BACK, LOG_LIMIT, MAX_WAITING, MIN_STEP, Baseline, Thresholds
from latmond.detect.latency.classify import (
    CREEP_WINDOWS,
    SHAPE_WINDOW,
    TREND_WINDOWS,
    Outline,
    creep_age,
    describe,
    is_scattered,
)
from latmond.detect.latency.cusum import Onset
from latmond.detect.latency.user_rules import TEXTBOOK_WINDOW, LatencyOptions, UserRules
from latmond.model.evidence import Evidence
from latmond.model.verdicts import LatencyVerdict, Signal

GAP_INTERVALS = 5
_SHORTEST_GAP_SECONDS = 5.0

RATIO_WINDOW = 5  # the slowdown ratio is the median of this many probes
SHAPE_EVERY = 5  # the longer windows are examined once in this many probes
CREEP_EVERY = 4 * SHAPE_EVERY

CALM_SAMPLES = (25, 75)  # the fewest and the most calm probes that it takes to clear an alarm
CALM_GAPS = 8.0  # in between, it takes this many of the incident's usual gaps between slow probes
SETBACK = 0.25  # a slow probe takes back this share of the calm probes needed
MAX_USUAL_SETBACK = 0.3  # but slow probes at the baseline's own rate take back at most this share of the calm

# This many faster probes in a row replace the baseline, which may have been learned during an incident.
MUCH_FASTER, MUCH_FASTER_SAMPLES = math.log(1.6), 100
FASTER_SAMPLES = 300  # for a gain of MIN_STEP, and only while the baseline is young


def longest_silence(interval: float) -> float:
    """Samples that are further apart lie on the two sides of a gap."""
    return max(GAP_INTERVALS * interval, _SHORTEST_GAP_SECONDS)


@dataclass
class _Incident:
    samples: int
    slow_samples: int
    outline: Outline
    slow_threshold: float
    """The one that raised it, which may be lower than the baseline's own."""
    span: int = 0
    """The number of samples up to the last slow one."""
    calm: float = 0.0
    described_at: int = 0
    evidence: dict[Signal, Evidence] = field(default_factory=dict)

    def ends_with(self, slow: bool, thresholds: Thresholds) -> bool:
        self.samples += 1
        self.slow_samples += slow
        if slow or not self.span:
            self.span = self.samples
        # Sparse stalls leave long calm gaps, so they take longer to rule out. The calm since the last
        # slow sample counts only half, or each calm sample would raise the number that is needed.
        needed = clamp(CALM_GAPS * (self.span + self.samples) / 2 / max(1, self.slow_samples), *CALM_SAMPLES)
        if slow:
            setback = SETBACK * needed
            if thresholds.slow_rate:
                setback = min(setback, MAX_USUAL_SETBACK / thresholds.slow_rate)
            self.calm = max(0.0, self.calm - setback)
        else:
            self.calm += 1
        return self.calm >= needed


class LatencyDetector:
    def __init__(self, baseline: Baseline | None = None) -> None:
        self.verdict = LatencyVerdict()
        self.options = LatencyOptions()
        """May be replaced at any time."""
        self._calm_baseline = baseline if baseline and not baseline.under_load else Baseline()
        self._busy_baseline = baseline if baseline and baseline.under_load else Baseline(under_load=True)
        self._history: deque[float] = deque(maxlen=max(CREEP_WINDOWS))
        self._latest: deque[float] = deque(maxlen=RATIO_WINDOW)
        self._user_rules = UserRules()
        self._onset = Onset()
        self._incident: _Incident | None = None
        self._seen = 0
        self._age = self._calm = 0
        """As in the verdict. They also cover an alarm from the owner's rules, which has no incident."""
        self._slow: deque[bool] = deque(maxlen=TEXTBOOK_WINDOW)
        self._unloaded = 0
        """Probes in a row with no work, pressure or fault in sight."""
        self._faster = self._much_faster = 0
        self.verdict = self._conclude(None)

    @property
    def baseline(self) -> Baseline:
        """The one that probes are judged against. Learning afresh replaces the object."""
        calm, busy = self._calm_baseline, self._busy_baseline
        return busy if busy.thresholds and not calm.thresholds else calm

    def set_aside(self) -> Baseline:
        """The baseline, for a later detector. The last few probes may belong to what comes next."""
        self.gap()
        self._withdraw(HELD_BACK)
        return self.baseline

    def dismiss(self) -> None:
        """Ends the alarm now, because its cause is known to have gone."""
        if self._incident:
            self._incident = None
            self._history.clear()
            self._slow.clear()
            self.verdict = self._conclude(None)

    def observe(
        self, seconds: float, *, disturbed: bool = False, busy: bool = False, explained: bool = False
    ) -> LatencyVerdict:
        """Judge one probe. If the host was `disturbed`, it and the few before it are not learned.

        While it is `busy` with expected work, probes teach only the baseline that was learned under load.
        While sensors show what would slow it, it is `explained`: less evidence raises the alarm, and only
        probes at the usual speed are learned.
        """
        if not 0 < seconds < math.inf:
            return self.verdict
        value = clamp(math.log(seconds), -LOG_LIMIT, LOG_LIMIT)
        self._seen += 1
        self._history.append(value)
        self._latest.append(value)
        self._user_rules.observe(seconds, self.options)
        level = median(self._latest)
        self._unloaded = 0 if busy or disturbed or explained else self._unloaded + 1
        baseline = self.baseline
        baseline.tune(self.options.sensitivity)
        if thresholds := self._thresholds(explained=explained and bool(self._incident)):
            if self._incident:
                self._follow(self._incident, value, level, thresholds)
            else:
                self._watch(value, thresholds, explained=explained)
            comparable = self._unloaded and not (baseline.under_load or self._incident)
            gain = thresholds.level - level if comparable else 0.0
            self._faster = self._faster + 1 if gain > MIN_STEP else 0
            self._much_faster = self._much_faster + 1 if gain > MUCH_FASTER else 0
        self._return_to_earlier()
        if not (explained and thresholds and self._is_unusual(value, thresholds)):
            self._learn(value, disturbed=disturbed, busy=busy)
        elif disturbed or busy:
            self._withdraw(HELD_BACK)
        if self.baseline is not baseline:
            # The windows hold probes from the old baseline's time, which would look like scatter.
            self._history.clear()
            self._onset, self._faster, self._much_faster = Onset(), 0, 0
        slow = self._is_slow(value, explained=explained)
        self._count(slow)
        self.verdict = self._conclude(level, slow=slow)
        return self.verdict

    def gap(self) -> None:
        """Samples on the two sides of a suspend or a restart are not neighbours. An alarm stands."""
        self._history.clear()
        self._latest.clear()
        self._user_rules.gap()
        self._faster = self._much_faster = 0
        if self._onset.in_doubt:
            self._withdraw(self._onset.age)
        self._onset = Onset()
        self.verdict = self._conclude(None)

    def _thresholds(self, *, explained: bool = False) -> Thresholds | None:
        """The baseline's, but as strict as a visible cause allows, or as those that raised the alarm."""
        if not (thresholds := self.baseline.thresholds):
            return None
        slow = self._incident.slow_threshold if self._incident else math.inf
        slow = min(slow, thresholds.explained) if explained else slow
        return replace(thresholds, slow=slow) if slow < thresholds.slow else thresholds

    def _is_slow(self, value: float, *, explained: bool) -> bool:
        limits = self._thresholds(explained=explained)
        return self._user_rules.slow or bool(
            limits and value > limits.level + min(limits.clear, limits.stall)
        )

    @staticmethod
    def _is_unusual(value: float, thresholds: Thresholds) -> bool:
        return abs(value - thresholds.level) > min(thresholds.spread, thresholds.lasting)

    def _count(self, slow: bool) -> None:
        self._slow.append(slow)
        self._calm = 0 if slow else self._calm + 1
        if self.verdict.signals:
            self._age += 1
        elif self._user_rules.evidence and not self._incident:
            self._age = len(self._slow) - (self._slow.index(True) if any(self._slow) else len(self._slow) - 1)

    def _watch(self, value: float, thresholds: Thresholds, *, explained: bool) -> None:
        self._onset.add(value - thresholds.level, thresholds, explained=explained)
        if self._onset.score >= 1:
            self._raise(min(self._onset.age, len(self._history)), self._onset.slow_threshold(thresholds))
        elif self._seen % SHAPE_EVERY == 0 and len(self._history) >= SHAPE_WINDOW:
            latest = sorted(islice(reversed(self._history), SHAPE_WINDOW))
            if is_scattered(latest, thresholds, past=thresholds.tail):
                self._raise(SHAPE_WINDOW)
            elif self._seen % CREEP_EVERY == 0 and not self.baseline.under_load:
                self._watch_creep(thresholds)

    def _watch_creep(self, thresholds: Thresholds) -> None:
        if age := creep_age(list(self._history), thresholds, self.baseline.slowest):
            self.baseline.unlearn(age)
            self._raise(age, thresholds.creep)

    def _raise(self, age: int, slow_threshold: float = math.inf) -> None:
        history = list(self._history)[-max(age, *TREND_WINDOWS) :]
        incident = self._incident = _Incident(age, 0, Outline(history), slow_threshold, described_at=age)
        thresholds = self._thresholds()
        assert thresholds
        slow = [value > thresholds.level + thresholds.clear for value in history[-age:]]
        incident.slow_samples = sum(slow)
        incident.evidence = describe(history, incident.outline, age, thresholds)
        if not self.verdict.signals:
            self._age = age - (slow.index(True) if any(slow) else 0)
        self._onset = Onset()
        self._withdraw(MAX_WAITING)

    def _return_to_earlier(self) -> None:
        """A slowdown with no visible cause, to a speed that was usual before, is the end of a fast spell."""
        if (
            self._incident
            and min(self._unloaded, len(self._latest)) >= RATIO_WINDOW
            and (earlier := self._calm_baseline.returned_to(self._latest))
        ):
            self._calm_baseline, self._incident = earlier, None

    def _follow(self, incident: _Incident, value: float, level: float, thresholds: Thresholds) -> None:
        excess, recent = value - thresholds.level, level - thresholds.level
        slow = excess > min(thresholds.slow, thresholds.stall) or recent > thresholds.clear
        incident.outline.add(value)
        if incident.ends_with(slow, thresholds):
            self._incident = None
            # What is left of the incident in the windows must not raise it again.
            self._history.clear()
        elif (
            not incident.calm  # while it recovers, the incident keeps its description
            and incident.samples >= incident.described_at + SHAPE_EVERY
            and len(self._history) >= min(incident.samples, SHAPE_WINDOW)
        ):
            incident.evidence = describe(list(self._history), incident.outline, incident.samples, thresholds)
            incident.described_at = incident.samples

    def _withdraw(self, count: int) -> None:
        self._calm_baseline.withdraw(count)
        self._busy_baseline.withdraw(count)

    def _learn(self, value: float, *, disturbed: bool, busy: bool) -> None:
        if busy:
            self._calm_baseline.withdraw(HELD_BACK)
        if disturbed or (busy and self._calm_baseline.thresholds) or self._fell_short():
            self._withdraw(HELD_BACK)
        elif self._much_faster >= MUCH_FASTER_SAMPLES:
            self._start_afresh(MUCH_FASTER_SAMPLES)
        elif self._faster >= FASTER_SAMPLES and not self.baseline.pinned:
            self._start_afresh(FASTER_SAMPLES)
        elif not self._incident:
            (self._busy_baseline if busy else self._calm_baseline).offer(value, in_doubt=self._onset.in_doubt)

    def _fell_short(self) -> bool:
        """The objective is missed, by a machine that is known to be able to keep it."""
        thresholds, objective = self._calm_baseline.thresholds, self.options.objective_seconds
        if not (self._user_rules.missed and thresholds and objective):
            return False
        return not thresholds.provisional and math.exp(thresholds.level) <= objective

    def _start_afresh(self, count: int) -> None:
        self._calm_baseline = self._calm_baseline.replaced_by(list(self._history)[-count:])

    def _conclude(self, level: float | None, *, slow: bool = False) -> LatencyVerdict:
        thresholds, user_rules = self.baseline.thresholds, self._user_rules
        evidence = self._incident.evidence if self._incident else {}
        evidence = evidence | {
            signal: evidence[signal]._replace(also=more) if signal in evidence else more
            for signal, more in user_rules.evidence.items()
        }
        ratio = self.verdict.slowdown_ratio
        if thresholds and level is not None:
            ratio = math.exp(level - thresholds.level)
        return LatencyVerdict(
            baseline_seconds=math.exp(thresholds.level) if thresholds else None,
            provisional=not thresholds or thresholds.provisional,
            slowdown_ratio=ratio,
            signals=frozenset(evidence),
            suspect=bool(evidence) or self._onset.suspect,
            evidence=tuple(evidence.values()),
            slow=slow or user_rules.slow,
            objective_missed=user_rules.missed,
            age=self._age if evidence else 0,
            calm=self._calm if evidence else 0,
        )
