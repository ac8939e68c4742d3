"""All that is known of one LLM server. Its two canaries are tracks like any other."""

from collections.abc import Collection, Sequence

from latmond.core.text import clean
from latmond.core.units import MIB
from latmond.core.workloads import matches
from latmond.model.llm import REMOTE, Completion, LlmError, LlmReason, LlmState, LlmTarget, ServerStatus
from latmond.model.probes import Failure, Probe, Reason
from latmond.model.readings import Quantity as Q
from latmond.model.readings import Values, value_of
from latmond.model.snapshot import Histogram, LlmView

_HOLDS_A_MODEL = 64 * MIB
_QUEUED_SECONDS = 0.5


def _device_by_sensors(
    values: Values, processes: Sequence[str], kind: str | None, seen: Collection[str]
) -> str:
    """Where these processes run a model. `kind` is what the server says, and `seen` where canaries run."""
    sensed = {labels[0] for labels in values.get(Q.DEVICE_INFO, {})}
    worked = {
        device: seconds
        for (name, device), seconds in values.get(Q.PROCESS_ENGINE, {}).items()
        if seconds and matches(name, processes) and device.startswith(kind or "")
    }
    if worked:
        return max(worked, key=worked.__getitem__)
    for (name, pool), size in values.get(Q.PROCESS_MEMORY, {}).items():
        if pool in ("gtt", "vram", "npu") and size > _HOLDS_A_MODEL and matches(name, processes):
            kind = kind or ("npu" if pool == "npu" else "gpu")
    gpus = {device for device in (*sensed, *seen) if device.startswith("gpu")}
    # A server whose use of a GPU is hidden, or that no sensor covers, most likely uses it.
    hidden = gpus if value_of(values, Q.PROCESSES_UNREADABLE) != 0 else gpus - sensed
    if kind == "gpu":
        return min(hidden or gpus, default="gpu0")
    return {"npu": "npu0", "cpu": "cpu"}[kind] if kind else min(hidden, default="cpu")


class LlmMonitor:
    def __init__(self, target: LlmTarget) -> None:
        self.target = target
        self.status: ServerStatus | None = None
        self.probed_at: float | None = None
        self.probe_failed = False
        """The latest probe did, and nothing has been learned since."""
        self.failed_cost = 0.0
        """How long the latest probe took if it failed, since that counts against the duty budget too."""
        self.timed_out = False
        self._error: str | None = None
        self._completion: Completion | None = None
        self._model = ""
        self._device: str | None = None
        self._probes = 0
        self._failures = dict.fromkeys(LlmReason, 0)
        self._first_token = Histogram.decades(1, 1.5, 2, 3, 5, 7, lowest=-2, highest=2)

    def on_status(self, status: ServerStatus) -> None:
        brief = bool(status.skip and status.skip.brief)
        self.probe_failed &= brief or bool(status.chosen)
        self.timed_out = False
        self.status, self._error = status, self._error if self.probe_failed else None
        if not (status.chosen or brief):
            self.forget()

    def on_late_answer(self) -> None:
        self.timed_out = True
        self._failures[LlmReason.TIMEOUT] += 1

    def on_no_chat(self) -> None:
        self._probes += 1

    def forget(self) -> None:
        self._completion = None

    def on_error(self, error: LlmError, *, polling: bool) -> Failure:
        self._failures[error.reason] += 1
        self._probes += not polling
        self.probe_failed = False
        self._error, self._completion = str(error), None
        if polling:
            self.status, self._device, self.failed_cost = None, None, 0.0
        # Never a timeout, which would be taken for a fault of the device.
        return Failure(Reason.UNAVAILABLE if polling else Reason.ERROR, str(error))

    def others_seen(self, completion: Completion) -> bool:
        """Whether the server had other requests during this probe."""
        return bool(self.status and self.status.running) or (completion.queued_seconds or 0) > _QUEUED_SECONDS

    def device(self, values: Values, workloads: Sequence[str], seen: Collection[str]) -> str:
        """Where the chosen model runs. It is kept, or the baseline would change with each guess."""
        assert self.status
        assert self.status.chosen
        model, target = self.status.chosen, self.target
        if target.device or not target.local:
            return target.device or REMOTE
        if (
            not self._device
            or clean(model.name) != self._model
            or not self._device.startswith(model.device or "")
        ):
            self._device = _device_by_sensors(values, self.status.processes or workloads, model.device, seen)
        return self._device

    def on_completion(self, found: Completion, device: str) -> list[Probe | None]:
        """A probe for each of its canaries."""
        assert self.status
        assert self.status.chosen
        self._completion, self._model = found, clean(self.status.chosen.name)
        self._error, self.probe_failed, self.failed_cost = None, False, 0.0
        self._probes += 1
        self._first_token = self._first_token.plus(found.first_token_seconds)
        software = dict.fromkeys([self.status.kind, self.status.version, found.build])
        runtime, variant = clean(" ".join(software)), f"{self._model}, {self.target.tokens} tokens"
        rate = found.decode_tokens_per_second
        return [
            Probe(seconds, None, found.seconds, runtime, device=device, variant=variant) if seconds else None
            for seconds in (found.prompt_seconds or found.first_token_seconds, 1 / rate if rate else None)
        ]

    def view(self) -> LlmView:
        status = self.status
        skip = status.skip if status and not (self.target.passive or self._error) else None
        return LlmView(
            name=self.target.name,
            url=self.target.url,
            mode=self.target.mode,
            state=status.state if status else LlmState.UNREACHABLE if self._error else None,
            why=self._error or (skip.why if skip else ""),
            failing=bool(self._error),
            remedy=skip.remedy if skip else "",
            status=status,
            model=self._model,
            completion=self._completion,
            probes=self._probes,
            failures=dict(self._failures),
            first_token=self._first_token,
        )
