"""The engine's part for LLM servers: when each is due, and what its results mean for its canaries."""

from collections.abc import Callable, Iterable, Sequence

from latmond.daemon.clock import Clock
from latmond.engine.canary import CanaryMonitor
from latmond.engine.causes import Causes
from latmond.engine.llm_server import LlmMonitor
from latmond.model.llm import Completion, LlmError, LlmReason, LlmState, LlmTarget, NoChatError, ServerStatus
from latmond.model.probes import Canary, Failure, Probe
from latmond.model.readings import Values
from latmond.model.snapshot import LlmView
from latmond.model.verdicts import State

_EARLY = 0.1  # of the interval: a visit comes on its own schedule, a little before or after


class LlmMonitors:
    def __init__(
        self,
        clock: Clock,
        causes: Causes,
        monitor_of: Callable[[Canary], CanaryMonitor],
        values: Callable[[], Values],
    ) -> None:
        self.paused = False
        self._clock, self._causes, self._monitor_of, self._values = clock, causes, monitor_of, values
        self._servers: dict[LlmTarget, LlmMonitor] = {}
        self._workloads: Sequence[str] = ()
        self._began: float | None = None
        self._busy = self._disturbed = self._spoiled = False
        self._probed = False

    def configure(self, targets: Iterable[LlmTarget], workloads: Sequence[str]) -> None:
        self._servers = {target: self._servers.get(target) or LlmMonitor(target) for target in targets}
        self._workloads = workloads
        for target in self._servers:
            for monitor in self._monitors(target):
                monitor.only_failures = target.passive

    @property
    def longest_wait(self) -> float:
        """How long their probes can hold up another."""
        return sum(2 * target.timeout for target in self._servers if not target.passive)

    def _monitors(self, target: LlmTarget) -> list[CanaryMonitor]:
        return [self._monitor_of(canary) for canary in target.canaries] if target in self._servers else []

    def share_budget(self, duty: float, factor: float) -> None:
        """Each server has a budget of its own, or it would crowd out its device's other canaries."""
        for target, server in self._servers.items():
            monitors = self._monitors(target)
            for monitor in monitors:
                monitor.interval = factor * max(
                    target.interval, (server.failed_cost or monitors[0].cost) / duty
                )

    def is_due(self, target: LlmTarget) -> bool:
        if self.paused or target.passive or not (monitors := self._monitors(target)):
            return False
        last = self._servers[target].probed_at
        return (
            last is None or self._clock.monotonic() - last >= monitors[0].interval - _EARLY * target.interval
        )

    def on_status(self, target: LlmTarget, status: ServerStatus | LlmError) -> None:
        if not (server := self._servers.get(target)):
            return
        if isinstance(status, LlmError):
            # A server that is loading or hard at work can miss one deadline.
            if status.reason is LlmReason.TIMEOUT and server.status and not server.timed_out:
                server.on_late_answer()
                return
            server.probed_at = None
            self._observe(target, [server.on_error(status, polling=True)] * 2, self._clock.monotonic())
            return
        server.on_status(status)
        if server.probe_failed and any(monitor.error for monitor in self._monitors(target)):
            return  # Sparing its idle timer is no sign that the server has recovered.
        if target.passive:
            self._monitors(target)[0].pause()
        elif skip := status.skip:
            for monitor in self._monitors(target):
                # A verdict outlasts a short lull, or the state would flap with the owner's every request.
                if not (skip.brief and monitor.is_current):
                    monitor.pause(skip.why, State.BUSY if status.state is LlmState.FULL else State.PAUSED)
                    server.forget()

    def begin(self, target: LlmTarget, waited: float = 0) -> bool:
        """The time that it `waited` for its turn must not put off the next probe."""
        if self.paused or not (monitors := self._monitors(target)):
            return False
        self._began = self._clock.monotonic()
        self._servers[target].probed_at = self._began - waited
        status = self._servers[target].status
        self._busy = (target.local and self._causes.others_work) or bool(status and status.running)
        self._disturbed, self._spoiled = self._causes.disturbs(monitors[0].device), False
        self._probed |= target.local
        return True

    def gap(self) -> None:
        self._spoiled = True

    def end(self, target: LlmTarget, outcome: Completion | LlmError | NoChatError | None) -> None:
        began, self._began = self._began, None
        if not (server := self._servers.get(target)) or not outcome or began is None or self._spoiled:
            return
        if isinstance(outcome, NoChatError):
            server.on_no_chat()
            for monitor in self._monitors(target):
                monitor.pause("the loaded model does not chat")
            return
        if isinstance(outcome, Completion):
            shared = server.others_seen(outcome)
            self._busy |= shared
            for monitor in self._monitors(target):
                monitor.shared_with = target.name if shared else None
            device = server.device(self._values(), self._workloads, self._causes.devices)
            self._observe(target, server.on_completion(outcome, device), began)
            return
        failure = server.on_error(outcome, polling=False)
        server.failed_cost = self._clock.monotonic() - began
        if self._busy and outcome.reason in (LlmReason.TIMEOUT, LlmReason.OVERLOADED):
            for monitor in self._monitors(target):
                monitor.pause("the probe did not get past the server's other requests", State.BUSY)
        else:
            server.probe_failed = True
            self._observe(target, [failure] * 2, began)

    def _observe(self, target: LlmTarget, outcomes: Sequence[Probe | Failure | None], began: float) -> None:
        for monitor, outcome in zip([] if self.paused else self._monitors(target), outcomes, strict=False):
            if outcome:
                monitor.observe(outcome, began, disturbed=self._disturbed, busy=self._busy)
                self._causes.on_probe(monitor, outcome)
            else:
                monitor.pause("the tokens came all at once, with no timings")

    def take_probed(self) -> tuple[bool, bool]:
        """Whether a local server was probed since the last sample, and whether it had other work then."""
        probed, self._probed = self._probed, self._probed and self._began is not None
        return probed, self._busy

    def views(self) -> tuple[LlmView, ...]:
        for server in self._servers.values() if self.paused else ():
            server.forget()
        return tuple(server.view() for server in self._servers.values())
