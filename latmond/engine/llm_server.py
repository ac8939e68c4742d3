"""All that is known of one LLM server, and what its answers mean for its canaries."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from latmond.core.text import clean
from latmond.core.units import MIB
from latmond.core.workloads import matches
from latmond.engine.canary import CanaryMonitor
from latmond.engine.causes import CauseTracker
from latmond.engine.inputs import Moment, Polled, ServerProbed
from latmond.model.devices import CPU, FIRST_GPU, POOL_KINDS, REMOTE, DeviceKind, devices_in, kind_of
from latmond.model.llm import (
    Completion,
    LlmFailure,
    LlmMode,
    LlmReason,
    LlmState,
    PlannedServer,
    ServerStatus,
)
from latmond.model.probes import Failure, Probe, Reason
from latmond.model.readings import Quantity as Q
from latmond.model.readings import Values, value_of
from latmond.model.snapshot import Histogram, LlmView

_HOLDS_A_MODEL = 64 * MIB
_QUEUED_SECONDS = 0.5
_EARLY = 0.1  # of the interval: polls have their own schedule, so one comes a little before a probe is due

Locate = Callable[[ServerStatus], str]
"""Gives the device on which a local server runs its chosen model."""


def likely_device(
    values: Values, processes: Sequence[str], kind: DeviceKind | None, probed: Collection[str]
) -> str:
    """Where these processes run a model. `kind` is the server's own word, and `probed` where canaries run."""
    worked = {
        device: seconds
        for (name, device), seconds in values.get(Q.PROCESS_ENGINE, {}).items()
        if seconds and matches(name, processes) and kind in (None, kind_of(device))
    }
    if worked:
        return max(worked, key=worked.__getitem__)
    for (name, pool), size in values.get(Q.PROCESS_MEMORY, {}).items():
        if size > _HOLDS_A_MODEL and matches(name, processes):
            kind = kind or POOL_KINDS.get(pool)
    sensed = devices_in(values).keys()
    gpus = {device for device in (*sensed, *probed) if kind_of(device) is DeviceKind.GPU}
    # A server whose use of a GPU is hidden, or that no sensor covers, most likely uses it.
    hidden = gpus if value_of(values, Q.PROCESSES_UNREADABLE) != 0 else gpus - sensed
    if kind is DeviceKind.GPU:
        return min(hidden or gpus, default=FIRST_GPU)
    return kind.device() if kind else min(hidden, default=CPU)


@dataclass
class _Attempt:
    """The latest probe."""

    began: float = 0.0
    busy: bool = False
    """The server had other work."""
    disturbed: bool = False
    running: bool = False
    spans_gap: bool = False
    unsampled: bool = False
    """No sample has covered its end yet."""


class LlmMonitor:
    def __init__(
        self, server: PlannedServer, monitors: Sequence[CanaryMonitor], causes: CauseTracker
    ) -> None:
        self._server, self._monitors, self._causes = server, monitors, causes
        self._status: ServerStatus | None = None
        self._attempt = _Attempt()
        self._probe_due: float | None = None
        self._probe_failed = False
        """The latest probe did, and nothing has been learned since."""
        self._failed_cost = 0.0
        """How long that probe took, which counts against the duty budget too."""
        self._answered_late = self._paused = False
        self._may_fail = True
        """Nobody asked for a discovered server to be up, so only a crash is its fault."""
        self._error: str | None = None
        self._completion: Completion | None = None
        self._model = ""
        self._device: str | None = None
        self._probes = 0
        self._failures = dict.fromkeys(LlmReason, 0)
        self._first_token = Histogram.decades(1, 1.5, 2, 3, 5, 7, lowest=-2, highest=2)

    def budget(self, duty: float, factor: float) -> None:
        """Each server has a budget of its own, or it would crowd out its device's other canaries."""
        cost = self._failed_cost or self._monitors[0].cost
        for monitor in self._monitors:
            monitor.interval = factor * max(self._server.interval, cost / duty)

    def is_due(self, now: float) -> bool:
        wait = self._monitors[0].interval - _EARLY * self._server.interval
        return self._server.mode is not LlmMode.PASSIVE and (
            self._probe_due is None or now - self._probe_due >= wait
        )

    def on_polled(self, at: Moment, polled: Polled, *, crashed: bool) -> None:
        self._may_fail = crashed or not self._server.discovered
        if isinstance(polled.answer, ServerStatus):
            self._on_status(at, polled.answer)
        else:
            self._on_no_status(at, polled.answer)
        if polled.probe_due is not None:
            self._probe_due, local = polled.probe_due, self._server.local
            busy = (local and self._causes.others_work) or bool(self._status and self._status.running)
            disturbed = self._causes.disturbs(self._monitors[0].device)
            self._attempt = _Attempt(at.monotonic, busy, disturbed, running=True, unsampled=local)

    def _on_no_status(self, at: Moment, failure: LlmFailure) -> None:
        self._failures[failure.reason] += 1
        # A server that is loading or hard at work can miss one deadline.
        if failure.reason is LlmReason.TIMEOUT and self._status and not self._answered_late:
            self._answered_late = True
            return
        self._status = self._device = self._probe_due = self._completion = None
        self._error, self._probe_failed, self._failed_cost = failure.detail, False, 0.0
        if self._may_fail:
            self._observe(at, [Failure(Reason.UNAVAILABLE, failure.detail)] * 2, at.monotonic, {})

    def _on_status(self, at: Moment, status: ServerStatus) -> None:
        skip, self._status, self._answered_late = status.skip, status, False
        # Sparing a server for a moment is no sign that it has recovered.
        self._probe_failed &= bool(status.chosen or (skip and skip.brief))
        if self._probe_failed:
            return
        self._error = None
        for monitor in self._monitors:
            if self._server.mode is LlmMode.PASSIVE:
                monitor.pause()
            # A verdict outlasts a short lull, or the state would flap with the owner's every request.
            elif skip and not (skip.brief and monitor.stays_current(at.monotonic)):
                monitor.pause(skip.why, server_full=status.state is LlmState.FULL)
                self._completion = None

    def on_probed(self, at: Moment, probed: ServerProbed, locate: Locate) -> None:
        attempt, outcome = self._attempt, probed.outcome
        attempt.running = False
        if outcome == "cancelled" or attempt.spans_gap or not self._status:
            return
        self._probes += 1
        if isinstance(outcome, Completion):
            self._observe(
                at, self._on_completion(outcome, self._status, locate), attempt.began, probed.recipes
            )
        elif isinstance(outcome, LlmFailure):
            self._on_failed_probe(at, outcome)
        else:
            for monitor in self._monitors:
                monitor.pause("the loaded model does not chat")

    def _on_failed_probe(self, at: Moment, failure: LlmFailure) -> None:
        self._failures[failure.reason] += 1
        self._error, self._completion = failure.detail, None
        self._failed_cost = at.monotonic - self._attempt.began
        crowded_out = self._attempt.busy and failure.reason in (LlmReason.TIMEOUT, LlmReason.OVERLOADED)
        self._probe_failed = not crowded_out
        if crowded_out:
            self._error = None
            for monitor in self._monitors:
                monitor.pause("the probe did not get past the server's other requests", server_full=True)
        else:  # Never as a timeout, which would be taken for a fault of the device.
            self._observe(at, [Failure(Reason.ERROR, failure.detail)] * 2, self._attempt.began, {})

    def _on_completion(self, found: Completion, status: ServerStatus, locate: Locate) -> list[Probe | None]:
        """A probe for each of its canaries."""
        assert status.chosen
        shared = bool(status.running) or (found.queued_seconds or 0) > _QUEUED_SECONDS
        self._attempt.busy |= shared
        for monitor in self._monitors:
            monitor.shared_with = self._server.name if shared else None
        # A guess at the device is kept while it can be right, since the baseline would change with it.
        model = clean(status.chosen.name)
        if (
            not self._device
            or model != self._model
            or status.chosen.device not in (None, kind_of(self._device))
        ):
            self._device = self._server.device or (locate(status) if self._server.local else REMOTE)
        self._completion, self._model = found, model
        self._error, self._probe_failed, self._failed_cost = None, False, 0.0
        self._first_token = self._first_token.plus(found.first_token_seconds)
        runtime = clean(" ".join(dict.fromkeys([status.kind, status.version, found.build])))
        rate = found.decode_tokens_per_second
        return [
            Probe(seconds, None, found.seconds, runtime, device=self._device) if seconds else None
            for seconds in (found.prompt_seconds or found.first_token_seconds, 1 / rate if rate else None)
        ]

    def _observe(
        self, at: Moment, outcomes: Sequence[Probe | Failure | None], began: float, recipes: Mapping[str, str]
    ) -> None:
        for monitor, outcome in zip(() if self._paused else self._monitors, outcomes, strict=False):
            if outcome:
                monitor.observe(
                    at,
                    outcome,
                    began,
                    recipes,
                    disturbed=self._attempt.disturbed,
                    busy=self._attempt.busy,
                    explained=self._causes.explains(monitor.device),
                )
                self._causes.on_probe(monitor, outcome)
            else:
                monitor.pause("the tokens came all at once, with no timings")

    def on_sampled(self) -> bool | None:
        """Whether the server had other work during a probe since the last sample. None without a probe."""
        attempt = self._attempt
        probed, attempt.unsampled = attempt.unsampled, attempt.unsampled and attempt.running
        return attempt.busy if probed else None

    def gap(self) -> None:
        self._attempt.spans_gap = True

    def follow_pause(self, *, paused: bool) -> None:
        self._paused = paused
        if paused:
            self._completion, self._probe_failed = None, False
            self.gap()

    def view(self) -> LlmView:
        status = self._status
        skip = status.skip if status and not (self._server.mode is LlmMode.PASSIVE or self._error) else None
        return LlmView(
            name=self._server.name,
            mode=self._server.mode,
            state=status.state if status else LlmState.UNREACHABLE if self._error else None,
            why=self._error or (skip.why if skip else ""),
            failing=bool(self._error) and self._may_fail,
            remedy=skip.remedy if skip else "",
            status=status,
            model=self._model,
            completion=self._completion,
            probes=self._probes,
            failures=dict(self._failures),
            first_token=self._first_token,
        )
