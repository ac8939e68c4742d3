"""All that is known of one canary: its latest probe, its baseline and its counts."""

import math
import statistics
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from latmond.detect.latency.detector import FIRST_VERDICT, LatencyDetector, longest_silence
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.engine.baselines import BaselineRegistry
from latmond.engine.environment import Environment, EnvironmentTracker
from latmond.engine.inputs import Moment
from latmond.model.probes import Failure, PlannedCanary, Probe, Reason
from latmond.model.records import BaselineKey
from latmond.model.snapshot import RECENT_PROBES, CanaryView, Histogram, Point
from latmond.model.verdicts import LatencyVerdict, Span

if TYPE_CHECKING:
    from latmond.engine.states import Decision

_USUAL_RATIO = 1.1
_RUN = 3
"""This many slow probes in a row are no longer the odd one."""


class CanaryMonitor:
    """Feeds one canary's probes to a latency detector, with the baseline that fits the present conditions."""

    def __init__(
        self, canary: PlannedCanary, baselines: BaselineRegistry, environments: EnvironmentTracker
    ) -> None:
        self.canary = canary
        self.interval = 0.0
        """The effective interval, after the duty budget."""
        self.hurried = False
        """Its next probe comes sooner than `interval`."""
        self.excused_until = 0.0
        """When expected work last explained its slowness."""
        self.cause_ended: float | None = None
        """Since when the sensors no longer show what slowed it."""
        self.span: Span | None = None
        """That of its alarm."""
        self.options = LatencyOptions()
        self.key: BaselineKey | None = None
        self.probes = 0
        """How many have succeeded under that key."""
        self.heard: float | None = None
        """The monotonic time of its latest result."""
        self.skipped: str | None = None
        """Why it is not being probed."""
        self.server_full = False
        """It is skipped because its LLM server is full of other requests."""
        self.shared_with: str | None = None
        """The LLM server that had other requests during the latest probe."""
        self._baselines, self._environments = baselines, environments
        self._environment = Environment()
        self._succeeded: Probe | None = None
        self._recipes: Mapping[str, str] = {}
        self._detector = LatencyDetector()
        self._costs: deque[float] = deque(maxlen=FIRST_VERDICT)
        self._waits: deque[float] = deque(maxlen=FIRST_VERDICT)
        self._least_cost = 0.0
        self._last: Probe | None = None
        self._failure: Failure | None = None
        self._succeeded_timestamp: float | None = None
        self._runs = 0
        self._failures = dict.fromkeys(Reason, 0)
        self._latency = Histogram.decades(1, 1.5, 2, 3, 5, 7)
        self._wakeup = self._running = self._waiting = Histogram.decades(1, 3)
        self._recent: tuple[Point, ...] = ()
        """A tuple, so that every snapshot shares it."""
        self._after_gap = False

    @property
    def hidden(self) -> bool:
        """It has nothing to show: nobody asked for it and it has found no device, or it is never probed."""
        if self.canary.only_failures:
            return not self._failure
        never_ran = self._succeeded_timestamp is None
        return self.canary.optional and never_ran and self._runs == self._failures[Reason.UNAVAILABLE]

    @property
    def device(self) -> str:
        """Where it really runs."""
        return self.key.device if self.key else self.canary.device

    @property
    def verdict(self) -> LatencyVerdict:
        return self._detector.verdict

    @property
    def error(self) -> str | None:
        return self._failure.detail if self._failure else None

    @property
    def is_new(self) -> bool:
        return self._runs <= FIRST_VERDICT

    @property
    def is_answering(self) -> bool:
        return self._last is not None

    @property
    def is_mostly_usual(self) -> bool:
        """Most of its recent probes ran at the usual speed, and so did one of the very latest."""
        usual = self.verdict.baseline_seconds
        latencies = [each.latency_seconds for each in self._recent[-FIRST_VERDICT:]]
        if not usual or not latencies:
            return True
        return max(statistics.median(latencies), min(latencies[-_RUN:])) < _USUAL_RATIO * usual

    @property
    def waiting_share(self) -> float | None:
        """The part of the latest probe's added latency that it spent waiting for the device."""
        last, usual = self._last, self.verdict.baseline_seconds
        if not last or last.running_seconds is None or not usual or last.latency_seconds <= usual:
            return None
        usual_wait = statistics.median(self._waits) if self._waits else 0.0
        return (last.latency_seconds - last.running_seconds - usual_wait) / (last.latency_seconds - usual)

    @property
    def cost(self) -> float:
        """What a probe costs on the calm machine, so that slowness never stretches the interval."""
        if self._costs:
            return statistics.median(self._costs)
        # The very first probe also pays for compiling kernels and faulting pages in.
        return self._least_cost if sum(self._latency.counts) > 1 else 0.0

    def stays_current(self, now: float) -> bool:
        """Whether its latest verdict will still be fresh an interval from now."""
        if not self._last or self.heard is None:
            return False
        return now - self.heard < longest_silence(self.interval) - self.interval

    def follow_environment(self) -> None:
        """Each state of power has its own usual speed, so a change is no incident."""
        environment = self._environments.of(self.device)
        if self._succeeded and environment != self._environment and environment.model in self._recipes:
            self.pause()
            self._choose_baseline(self._succeeded)

    def _choose_baseline(self, probe: Probe) -> BaselineKey:
        device = probe.device or self.canary.device
        self._environment = model, power, system = self._environments.of(device)
        software = ", ".join(filter(None, [probe.runtime, system]))
        if (key := BaselineKey(self.canary.name, device, self._recipes[model], power, software)) != self.key:
            self._detector.set_aside()
            self.key = key
            self.take_baseline()
        return key

    def take_baseline(self) -> None:
        """Starts again from the baseline in the registry, unless that is the one in use."""
        baseline = self._baselines.baseline(self.key) if self.key else None
        if baseline is not self._detector.baseline:
            self._detector, self.probes = LatencyDetector(baseline), 0
            self._costs.clear()
            self._waits.clear()

    def dismiss(self) -> None:
        self._detector.dismiss()

    def gap(self) -> None:
        self._detector.gap()
        self._after_gap = True

    def pause(self, why: str | None = None, *, server_full: bool = False) -> None:
        """Forgets its latest result, which would be stale later. `why` holds until its next probe."""
        self.skipped, self.server_full = why, server_full
        self.heard = self._last = self._failure = None
        self.gap()

    def observe(
        self,
        at: Moment,
        outcome: Probe | Failure,
        began: float,
        recipes: Mapping[str, str],
        *,
        disturbed: bool,
        busy: bool,
        explained: bool = False,
    ) -> None:
        if self._failure or (self.heard is not None and began - self.heard > longest_silence(self.interval)):
            self.gap()
        self.heard, self.skipped = at.monotonic, None
        if isinstance(outcome, Failure):
            self._failure, self._last = outcome, None
            if outcome.reason:
                self._runs += 1
                self._failures[outcome.reason] += 1
            return
        self._failure, self._last, self._succeeded, self._recipes = None, outcome, outcome, recipes
        key = self._choose_baseline(outcome)
        self._count(outcome)
        self._succeeded_timestamp = at.wall
        self._detector.options = self.options
        verdict = self._detector.observe(
            outcome.latency_seconds, disturbed=disturbed, busy=busy, explained=explained
        )
        self._baselines.update(key, self._detector.baseline, at.wall)
        self._add_point(at.wall, outcome.latency_seconds, verdict)
        self._follow_span(verdict, at.wall)
        self._least_cost = min(self._least_cost or outcome.cost_seconds, outcome.cost_seconds)
        if verdict.baseline_seconds and not verdict.suspect and not (disturbed or busy):
            self._costs.append(outcome.cost_seconds)
            self._waits.append(outcome.latency_seconds - (outcome.running_seconds or 0))

    def _follow_span(self, verdict: LatencyVerdict, now: float) -> None:
        """It runs from the first slow probe to the first calm one after the last."""
        if not verdict.signals:
            self.span = None
            return
        since = self.span.since if self.span else self._onset(verdict)
        calm = self._recent[-min(max(verdict.calm, 1), len(self._recent))]
        # A stray stall after the cause has ended does not prolong it.
        until = min(calm.timestamp, self.cause_ended or now)
        self.span = Span(min(max(since, self.excused_until), now), until)

    def _onset(self, verdict: LatencyVerdict) -> float:
        """The detector may count only from when the sensors showed a cause, which is a sample late."""
        points, slow = self._recent, _USUAL_RATIO * (verdict.baseline_seconds or math.inf)
        first = max(0, len(points) - max(verdict.age, 1))
        while first and not points[first].after_gap and points[first - 1].latency_seconds > slow:
            first -= 1
        return points[first].timestamp

    def _count(self, probe: Probe) -> None:
        self._runs += 1
        self.probes += 1
        self._latency = self._latency.plus(probe.latency_seconds)
        if probe.wakeup_seconds is not None:
            self._wakeup = self._wakeup.plus(probe.wakeup_seconds)
        if probe.running_seconds is not None:
            self._running = self._running.plus(probe.running_seconds)
            self._waiting = self._waiting.plus(probe.latency_seconds - probe.running_seconds)

    def _add_point(self, now: float, latency: float, verdict: LatencyVerdict) -> None:
        kept = self._recent[1 - RECENT_PROBES :]
        if kept and kept[-1].timestamp > now:  # The clock was set back.
            kept = tuple(point for point in kept if point.timestamp <= now)
        point = Point(now, latency, verdict.baseline_seconds, bool(verdict.signals), self._after_gap)
        self._recent, self._after_gap = (*kept, point), False

    def view(self, decision: "Decision") -> CanaryView:
        return CanaryView(
            canary=self.canary
            if self.device == self.canary.device
            else replace(self.canary, device=self.device),
            state=decision.state,
            evidence=decision.evidence,
            signals=decision.signals,
            diagnosis=decision.diagnosis,
            verdict=self.verdict,
            last=None if decision.signals is None else self._last,
            interval_seconds=self.interval,
            runs=self._runs,
            failures=dict(self._failures),
            latency=self._latency,
            wakeup=self._wakeup,
            running=self._running if any(self._running.counts) else None,
            waiting=self._waiting if any(self._waiting.counts) else None,
            last_success_timestamp=self._succeeded_timestamp,
            baseline=self._baselines.record(self.key) if self.key else None,
            recent=self._recent,
            span=self.span if self.verdict.signals else None,
        )
