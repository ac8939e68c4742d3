"""The faults of an LLM server that no finished request shows: work on the CPU, and work that stands still.

Waits are counted in the server's polling intervals, which are a minute by default.
"""

import math

from latmond.core.text import clean
from latmond.core.units import MIB
from latmond.engine.inputs import Moment
from latmond.engine.server_use import ServerUse
from latmond.model.evidence import Evidence, Fact
from latmond.model.llm import MAX_MODELS, LlmState, LoadedModel, ServerStatus
from latmond.model.requests import ModelLoad, Progress

QUIET_INTERVALS = 10
"""A verdict on requests expires this long after the last of them."""
_ON_CPU_SAMPLES = 6
_WORKING_CORES = 1.5
"""More than the one core that feeds a GPU or spins."""
_MANY_CORES = 4
_ALL_ON_GPU = 0.9
_IDLE_INTERVALS = 5
_SILENT_INTERVALS = 15
_STILL_BYTES = 64 * MIB


class PolledLoads:
    """Sees loads in the list of a server's models, for a server whose log does not tell them."""

    def __init__(self) -> None:
        self._listed: set[str] | None = None
        self._last: dict[str, LoadedModel] = {}

    def observe(self, status: ServerStatus, now: float) -> list[ModelLoad]:
        models, loads = {clean(each.name): each for each in status.models[:MAX_MODELS]}, []
        for name, model in models.items() if self._listed is not None else ():
            last, absent = self._last.get(name), name not in (self._listed or ())
            if absent or (last and last.context != model.context):
                timed_out = absent and not (last and last.expires and last.expires > now)
                loads.append(ModelLoad(name, at=now, context=model.context, after_idling=timed_out))
        self._listed = set(models)
        older = [(name, model) for name, model in self._last.items() if name not in models]
        self._last = dict(older[-MAX_MODELS:]) | models
        return loads


class OnCpuDetector:
    """Only a server at work is judged, and one that was never meant to use a GPU is left alone."""

    def __init__(self) -> None:
        self.evidence: Evidence | None = None
        self.since = self.until = 0.0
        self._count, self._seen_at = 0, -math.inf
        self._ratios: dict[str, float] = {}
        """The share on the GPU of each model that is loaded, by the server's own word."""
        self._best: dict[str, float] = {}

    def on_ratios(self, ratios: dict[str, float]) -> None:
        self._ratios = ratios
        older = list(self._best.items())[-MAX_MODELS:]
        self._best = dict(older) | {
            name: max(ratio, self._best.get(name, 0)) for name, ratio in ratios.items()
        }

    def _fault(self, use: ServerUse, cpu_count: float, *, capable_gpu: bool) -> Evidence | None:
        for name, ratio in self._ratios.items():
            # On a small GPU, a model that does not fit is the owner's choice, unless it used to fit.
            if ratio < _ALL_ON_GPU * (1 if capable_gpu else self._best[name]):
                return Evidence(Fact.PARTLY_ON_GPU, ratio, use.cores, subject=name or "its model")
        claimed = use.holds_a_model_on_gpu or any(self._ratios.values())
        if claimed and use.accelerator_idle and use.cores >= min(_MANY_CORES, cpu_count / 2):
            return Evidence(Fact.GPU_IDLE, use.cores)
        return None

    def observe(
        self, at: Moment, use: ServerUse | None, cpu_count: float, interval: float, *, capable_gpu: bool
    ) -> None:
        if use and (use.cores >= _WORKING_CORES or use.accelerator_idle is False):
            fault = (
                self._fault(use, cpu_count, capable_gpu=capable_gpu) if use.cores >= _WORKING_CORES else None
            )
            self.since = self.since if self._count else at.wall
            self._count, self._seen_at, self.until = self._count + 1 if fault else 0, at.monotonic, at.wall
            self.evidence = fault if self._count >= _ON_CPU_SAMPLES else None
        elif at.monotonic - self._seen_at > QUIET_INTERVALS * interval:
            self._count, self.evidence = 0, None


class StuckDetector:
    def __init__(self) -> None:
        self.evidence: Evidence | None = None
        self.progress = Progress(0)
        self.restart()

    def restart(self) -> None:
        self.evidence = None
        self._since: dict[Fact, float] = {}
        """For each sign, the monotonic time from which it has held."""
        self._steps: int | None = None
        self._memory = math.inf

    def observe(
        self, at: Moment, status: ServerStatus | None, use: ServerUse | None, interval: float
    ) -> None:
        models = status.models if status else ()
        # Ollama unloads a model on time unless a request is in hand. Others do not list what they are doing.
        overdue = any(each.idle_timeout is None and (each.expires or math.inf) < at.wall for each in models)
        # The server's own count outranks its log's, where a line can be missed.
        running = self.progress.running if not status or status.running is None else status.running
        loading = status is not None and status.state is LlmState.LOADING
        on_gpu = bool(use and use.holds_a_model_on_gpu) or any(each.gpu_ratio for each in models)
        grows = not use or abs(use.memory_bytes - self._memory) > _STILL_BYTES
        if use and grows:
            self._memory = use.memory_bytes
        steps, self._steps = self._steps, self.progress.steps
        signs = {
            Fact.LOAD_STANDS: (loading and not grows, _SILENT_INTERVALS),
            Fact.REQUEST_STANDS: (
                bool(models and (running or overdue) and use and use.stands_still(on_gpu=on_gpu)),
                _IDLE_INTERVALS,
            ),
            Fact.NO_PROGRESS: (
                bool(models and running) and steps is not None and steps == self._steps,
                _SILENT_INTERVALS,
            ),
        }
        self._since = {
            fact: self._since.get(fact, at.monotonic) for fact, (holds, _) in signs.items() if holds
        }
        lasting = (
            Evidence(fact, at.monotonic - since)
            for fact, since in self._since.items()
            if at.monotonic - since >= signs[fact][1] * interval
        )
        self.evidence = next(lasting, None)
