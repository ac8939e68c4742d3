"""The processes that write to one log, each of which runs one model."""

from dataclasses import dataclass, field

from latmond.model.requests import Software

_MAX_RUNNERS = 16
_TASK_SLACK = 300


@dataclass
class Runner:
    model: str = ""
    build: str = ""
    flags: dict[str, str] = field(default_factory=dict)
    context: int | None = None
    gpu_ratio: float | None = None
    fitted: bool = False
    """The server chose how many layers go to the GPU, not the owner."""
    loading: bool = False
    began: float | None = None
    slept: bool = False
    used: bool = True
    """False from a load until its first request."""
    last_task: int = -1
    next_task: int | None = 0
    """About what its next task's number will be. None if that cannot be told."""

    @property
    def software(self) -> Software:
        flags = " ".join(f"{name}={value}" for name, value in sorted(self.flags.items()))
        return Software(self.build, flags)


class Runners:
    def __init__(self) -> None:
        self._known: dict[str, Runner] = {}

    def get(self, key: str) -> Runner:
        return self._known.get(key) or self.put(key, Runner())

    def put(self, key: str, runner: Runner) -> Runner:
        self._known.pop(key, None)
        self._known[key] = runner
        if len(self._known) > _MAX_RUNNERS:
            del self._known[next(iter(self._known))]
        return runner

    def only_model(self) -> str:
        return next(iter(self._known.values())).model if len(self._known) == 1 else ""

    def clear(self) -> None:
        self._known.clear()

    def by_task(self, task: int) -> Runner:
        """Ollama's runners share a log and do not sign their lines. Each numbers its tasks from 0, and
        uses up a number for each token, so a task's number tells whose it is."""

        def distance(runner: Runner) -> int:
            return _TASK_SLACK if runner.next_task is None else abs(task - runner.next_task)

        earlier = (each for each in reversed(self._known.values()) if each.model and each.last_task < task)
        nearest = min(earlier, key=distance, default=None)
        return nearest if nearest and distance(nearest) <= _TASK_SLACK else Runner()
