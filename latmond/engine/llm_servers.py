"""The engine's part for LLM servers: when each is due, and what its results mean for its canaries."""

from collections.abc import Callable, Iterable, Sequence

from latmond.daemon.clock import Clock
from latmond.engine.canary import Track
from latmond.engine.causes import Causes
from latmond.engine.llm_server import LlmWatch
from latmond.model.llm import Completion, LlmError, LlmReason, LlmState, LlmTarget, Look, NoChatError
from latmond.model.probes import Canary, Failure, Probe
from latmond.model.snapshot import LlmView, Values
from latmond.model.verdicts import State

_EARLY = 0.1  # of the interval: a visit comes on its own schedule, a little before or after


class LlmBoard:
    def __init__(
        self, clock: Clock, causes: Causes, track_of: Callable[[Canary], Track], values: Callable[[], Values]
    ) -> None:
        self.paused = False
        self._clock, self._causes, self._track_of, self._values = clock, causes, track_of, values
        self._watches: dict[LlmTarget, LlmWatch] = {}
        self._workloads: Sequence[str] = ()
        self._began: float | None = None
        self._busy = self._disturbed = self._spoiled = False
        self._probed = False

    def configure(self, targets: Iterable[LlmTarget], workloads: Sequence[str]) -> None:
        self._watches = {target: self._watches.get(target) or LlmWatch(target) for target in targets}
        self._workloads = workloads
        for target in self._watches:
            for track in self._tracks(target):
                track.only_failures = target.passive

    @property
    def patience(self) -> float:
        """How long their probes can hold up another."""
        return sum(2 * target.timeout for target in self._watches if not target.passive)

    def _tracks(self, target: LlmTarget) -> list[Track]:
        return [self._track_of(canary) for canary in target.canaries] if target in self._watches else []

    def share_budget(self, duty: float, factor: float) -> None:
        """Each server has a budget of its own, or it would crowd out its device's other canaries."""
        for target, watch in self._watches.items():
            tracks = self._tracks(target)
            for track in tracks:
                track.interval = factor * max(target.interval, (watch.failed_cost or tracks[0].cost) / duty)

    def is_due(self, target: LlmTarget) -> bool:
        if self.paused or target.passive or not (tracks := self._tracks(target)):
            return False
        last = self._watches[target].probed_at
        return last is None or self._clock.monotonic() - last >= tracks[0].interval - _EARLY * target.interval

    def on_look(self, target: LlmTarget, look: Look | LlmError) -> None:
        if not (watch := self._watches.get(target)):
            return
        if isinstance(look, LlmError):
            # A server that is loading or hard at work can miss one deadline.
            if look.reason is LlmReason.TIMEOUT and watch.look and not watch.timed_out:
                watch.on_late_answer()
                return
            watch.probed_at = None
            self._observe(target, [watch.on_error(look, looking=True)] * 2, self._clock.monotonic())
            return
        watch.on_look(look)
        if watch.probe_failed and any(track.error for track in self._tracks(target)):
            return  # Sparing its idle timer is no sign that the server has recovered.
        if target.passive:
            self._tracks(target)[0].rest()
        elif skip := look.skip:
            for track in self._tracks(target):
                # A verdict outlasts a short lull, or the state would flap with the owner's every request.
                if not (skip.brief and track.is_current):
                    track.rest(skip.why, State.BUSY if look.state is LlmState.FULL else State.PAUSED)
                    watch.forget()

    def begin(self, target: LlmTarget, waited: float = 0) -> bool:
        """The time that it `waited` for its turn must not put off the next probe."""
        if self.paused or not (tracks := self._tracks(target)):
            return False
        self._began = self._clock.monotonic()
        self._watches[target].probed_at = self._began - waited
        look = self._watches[target].look
        self._busy = (target.local and self._causes.others_work) or bool(look and look.running)
        self._disturbed, self._spoiled = self._causes.disturbs(tracks[0].device), False
        self._probed |= target.local
        return True

    def gap(self) -> None:
        self._spoiled = True

    def end(self, target: LlmTarget, outcome: Completion | LlmError | NoChatError | None) -> None:
        began, self._began = self._began, None
        if not (watch := self._watches.get(target)) or not outcome or began is None or self._spoiled:
            return
        if isinstance(outcome, NoChatError):
            watch.on_no_chat()
            for track in self._tracks(target):
                track.rest("the loaded model does not chat")
            return
        if isinstance(outcome, Completion):
            shared = watch.others_seen(outcome)
            self._busy |= shared
            for track in self._tracks(target):
                track.shared_with = target.name if shared else None
            device = watch.device(self._values(), self._workloads, self._causes.devices)
            self._observe(target, watch.on_completion(outcome, device), began)
            return
        failure = watch.on_error(outcome, looking=False)
        watch.failed_cost = self._clock.monotonic() - began
        if self._busy and outcome.reason in (LlmReason.TIMEOUT, LlmReason.OVERLOADED):
            for track in self._tracks(target):
                track.rest("the probe did not get past the server's other requests", State.BUSY)
        else:
            watch.probe_failed = True
            self._observe(target, [failure] * 2, began)

    def _observe(self, target: LlmTarget, outcomes: Sequence[Probe | Failure | None], began: float) -> None:
        for track, outcome in zip([] if self.paused else self._tracks(target), outcomes, strict=False):
            if outcome:
                track.observe(outcome, began, disturbed=self._disturbed, busy=self._busy)
                self._causes.on_probe(track, outcome)
            else:
                track.rest("the tokens came all at once, with no timings")

    def take_probed(self) -> tuple[bool, bool]:
        """Whether a local server was probed since the last sample, and whether it had other work then."""
        probed, self._probed = self._probed, self._probed and self._began is not None
        return probed, self._busy

    def views(self) -> tuple[LlmView, ...]:
        for watch in self._watches.values() if self.paused else ():
            watch.forget()
        return tuple(watch.view() for watch in self._watches.values())
