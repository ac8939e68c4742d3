"""All that is known of one canary, and the state that follows from it."""

import hashlib
import json
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from latmond.core.units import format_duration
from latmond.daemon.clock import Clock
from latmond.detect.latency.detector import FIRST_VERDICT, LatencyDetector, longest_silence
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.engine.baselines import BaselineRegistry
from latmond.engine.environment import Environment
from latmond.model.probes import Canary, Failure, Probe, Reason
from latmond.model.records import BaselineKey
from latmond.model.snapshot import RECENT_PROBES, CanaryView, Histogram, Point
from latmond.model.verdicts import LatencyVerdict, Signal, State


def _conditions(canary: Canary, probe: Probe, environment: Environment) -> BaselineKey:
    """The digest is stored, so what goes into it must not change."""
    asked = canary.backend, canary.model, canary.provider, canary.provider_options, canary.axes
    parts = [*asked, canary.compute_units, probe.signature, probe.bytes_moved, probe.flops, environment.model]
    parts += [probe.variant] if probe.variant else []
    recipe = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]
    software = ", ".join(filter(None, [probe.runtime, environment.software]))
    return BaselineKey(canary.name, probe.device or canary.device, recipe, environment.power, software)


class CanaryMonitor:
    def __init__(
        self,
        canary: Canary,
        clock: Clock,
        baselines: BaselineRegistry,
        environment_of: Callable[[str], Environment],
    ) -> None:
        self.canary = canary
        self.interval = 0.0
        """The effective interval, after the duty budget."""
        self.options = LatencyOptions()
        self.conditions: BaselineKey | None = None
        self.only_failures = False
        """It is never probed, so it has nothing to show unless it fails."""
        self.shared_with: str | None = None
        """The LLM server that had other requests during the latest probe."""
        self._clock, self._baselines, self._environment_of = clock, baselines, environment_of
        self._environment = Environment()
        self._succeeded: Probe | None = None
        self._detector = LatencyDetector()
        self._costs: deque[float] = deque(maxlen=FIRST_VERDICT)
        self._waits: deque[float] = deque(maxlen=FIRST_VERDICT)
        self._least_cost = 0.0
        self._last: Probe | None = None
        self._failure: Failure | None = None
        self._paused_as: tuple[State, str] | None = None
        self._heard: float | None = None
        self._succeeded_timestamp: float | None = None
        self._runs = 0
        self._probes = 0
        """Under the present conditions."""
        self._failures = dict.fromkeys(Reason, 0)
        self._latency = Histogram.decades(1, 1.5, 2, 3, 5, 7)
        self._wakeup = Histogram.decades(1, 3)
        self._running = self._waiting = Histogram.decades(1, 3)
        self._recent: tuple[Point, ...] = ()
        """A tuple, so that every snapshot shares it."""
        self._after_gap = False

    @property
    def absent(self) -> bool:
        """It was started on the chance that the host has its device, and has not found one."""
        if self.only_failures:
            return not self._failure
        never_ran = self._succeeded_timestamp is None
        return self.canary.optional and never_ran and self._runs == self._failures[Reason.UNAVAILABLE]

    @property
    def device(self) -> str:
        """Where it really runs."""
        return self.conditions.device if self.conditions else self.canary.device

    @property
    def verdict(self) -> LatencyVerdict:
        return self._detector.verdict

    @property
    def waiting_share(self) -> float | None:
        """The part of the latest probe's added latency that it spent waiting for the device."""
        last, usual = self._last, self.verdict.baseline_seconds
        if not last or last.running_seconds is None or not usual or last.latency_seconds <= usual:
            return None
        usual_wait = statistics.median(self._waits) if self._waits else 0.0
        return (last.latency_seconds - last.running_seconds - usual_wait) / (last.latency_seconds - usual)

    def follow_environment(self) -> None:
        """Each state of power has its own usual speed, so a change is no incident."""
        if self._succeeded and self._environment_of(self.device) != self._environment:
            self.pause()
            self._choose_baseline(self._succeeded)

    def _choose_baseline(self, probe: Probe) -> BaselineKey:
        self._environment = self._environment_of(probe.device or self.canary.device)
        if (conditions := _conditions(self.canary, probe, self._environment)) != self.conditions:
            self._detector.set_aside()
            self.conditions = conditions
            self.take_baseline()
        return conditions

    def take_baseline(self) -> None:
        """Start again from what the ledger holds, unless that is what it has."""
        baseline = self._baselines.baseline(self.conditions) if self.conditions else None
        if baseline is self._detector.baseline:
            return
        self._detector = LatencyDetector(baseline)
        self._probes = 0
        self._costs.clear()
        self._waits.clear()

    @property
    def error(self) -> str | None:
        return self._failure.detail if self._failure else None

    @property
    def cost(self) -> float:
        """What a probe costs on the calm machine, so that slowness never stretches the interval."""
        if self._costs:
            return statistics.median(self._costs)
        # The very first probe also pays for compiling kernels and faulting pages in.
        return self._least_cost if sum(self._latency.counts) > 1 else 0.0

    @property
    def is_current(self) -> bool:
        heard = self._heard if self._last else None
        return (
            heard is not None
            and self._clock.monotonic() - heard < longest_silence(self.interval) - self.interval
        )

    def gap(self) -> None:
        self._detector.gap()
        self._after_gap = True

    def observe(self, outcome: Probe | Failure, began: float, *, disturbed: bool, busy: bool) -> None:
        if self._failure or (
            self._heard is not None and began - self._heard > longest_silence(self.interval)
        ):
            self.gap()
        self._heard, self._paused_as = self._clock.monotonic(), None
        if isinstance(outcome, Failure):
            self._failure, self._last = outcome, None
            if outcome.reason:
                self._runs += 1
                self._failures[outcome.reason] += 1
            return
        self._failure, self._last, self._succeeded = None, outcome, outcome
        conditions = self._choose_baseline(outcome)
        self._runs += 1
        self._probes += 1
        self._succeeded_timestamp = self._clock.wall()
        self._latency = self._latency.plus(outcome.latency_seconds)
        if outcome.wakeup_seconds is not None:
            self._wakeup = self._wakeup.plus(outcome.wakeup_seconds)
        if outcome.running_seconds is not None:
            self._running = self._running.plus(outcome.running_seconds)
            self._waiting = self._waiting.plus(outcome.latency_seconds - outcome.running_seconds)
        self._detector.options = self.options
        verdict = self._detector.observe(outcome.latency_seconds, disturbed=disturbed, busy=busy)
        self._baselines.update(conditions, self._detector.baseline, self._succeeded_timestamp)
        self._remember(self._succeeded_timestamp, outcome.latency_seconds, verdict)
        self._least_cost = min(self._least_cost or outcome.cost_seconds, outcome.cost_seconds)
        if verdict.baseline_seconds and not verdict.suspect and not (disturbed or busy):
            self._costs.append(outcome.cost_seconds)
            self._waits.append(outcome.latency_seconds - (outcome.running_seconds or 0))

    def _remember(self, now: float, latency: float, verdict: LatencyVerdict) -> None:
        kept = self._recent[1 - RECENT_PROBES :]
        if kept and kept[-1].timestamp > now:  # The clock was set back.
            kept = tuple(point for point in kept if point.timestamp <= now)
        point = Point(now, latency, verdict.baseline_seconds, bool(verdict.signals), self._after_gap)
        self._recent, self._after_gap = (*kept, point), False

    def pause(self, why: str | None = None, state: State = State.PAUSED) -> None:
        """What it last saw will say nothing of the time when it resumes. `why` holds until its next probe."""
        self._paused_as = (state, why) if why else None
        self._heard = self._last = self._failure = None
        self.gap()

    def _without_verdict(self, paused: str | None, longest_wait: float) -> tuple[State, str] | None:
        if paused:
            return State.PAUSED, paused
        if self._paused_as:
            return self._paused_as
        if self._failure:
            return State.FAILING, self._failure.detail
        if self._heard is None:
            return State.LEARNING, "waiting for a probe"
        if (silence := self._clock.monotonic() - self._heard) > longest_silence(self.interval) + longest_wait:
            return State.FAILING, f"no result for {format_duration(silence)}"
        return None

    def view(self, pressure: tuple[str, ...], paused: str | None, longest_wait: float) -> CanaryView:
        """`pressure` is evidence against its device. `patience` is how long a probe may wait and run."""
        verdict = self._detector.verdict
        signals, evidence = (
            verdict.signals | ({Signal.PRESSURE} if pressure else set()),
            verdict.evidence + pressure,
        )
        unknown = self._without_verdict(paused, longest_wait)
        if unknown:
            state, evidence = unknown[0], (unknown[1],)
        elif signals:
            state = State.SATURATED
        elif verdict.baseline_seconds is None:
            count = self._probes
            progress = (
                f"{count} of {FIRST_VERDICT} probes" if count < FIRST_VERDICT else "waiting for calm probes"
            )
            state, evidence = State.LEARNING, (progress,)
        else:
            state = State.HEALTHY
        return CanaryView(
            canary=self.canary
            if self.device == self.canary.device
            else replace(self.canary, device=self.device),
            state=state,
            evidence=evidence,
            signals=None if unknown and state is not State.LEARNING else signals,
            verdict=verdict,
            last=None if unknown else self._last,
            interval_seconds=self.interval,
            runs=self._runs,
            failures=dict(self._failures),
            latency=self._latency,
            wakeup=self._wakeup,
            running=self._running if any(self._running.counts) else None,
            waiting=self._waiting if any(self._waiting.counts) else None,
            last_success_timestamp=self._succeeded_timestamp,
            baseline=self._baselines.record(self.conditions) if self.conditions else None,
            recent=self._recent,
        )
