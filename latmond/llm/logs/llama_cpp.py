"""llama-server's log: alone, behind its router, or inside Ollama and LM Studio."""

from collections.abc import Iterator
from dataclasses import dataclass

from latmond.llm.logs.lines import COUNT, NUMBER, Line, Rule, model_name
from latmond.llm.logs.runners import Runner, Runners
from latmond.model.requests import Exit, ModelLoad, Progress, Record, Request

_MAX_TASKS = 256
_OUTLIVED = 64  # A task that this many later ones have outlived has ended unseen.
_TIMING = rf" *{NUMBER} ms / *{COUNT}"
_TASK = r" *id +\d+ \| task (\d{1,12}) \|"


@dataclass
class _Task:
    runner: Runner
    number: int
    overlapped: bool = False
    outlived: int = 0
    prompt: int | None = None
    final_tokens: int | None = None
    prefill: tuple[int, float] | None = None
    decode: tuple[int, float] | None = None
    drafted: int | None = None
    ended: float | None = None


class LlamaCpp:
    def __init__(self) -> None:
        self.runners = Runners()
        self.embedded: Runner | None = None
        """Inside Ollama, the runner that it started last."""
        self.stopped_cleanly = self.has_timed = False
        self.uptime = 0.0
        """The seconds for which the server has run, over all its starts, if its lines are stamped."""
        self._stamp = 0.0
        self._tasks: dict[tuple[str, int], _Task] = {}
        self._heard: set[tuple[str, int]] = set()
        self._released: _Task | None = None
        self._timed: _Task | None = None
        self._steps = 0
        self._ticks = False

    def rules(self) -> list[Rule]:
        return [
            ("slot launch_slot_:", rf"{_TASK} processing task", self._launch),
            ("slot print_timing:", rf"{_TASK} (?:n_gen|n_decoded) =", self._decoding),
            ("prompt eval time =", _TIMING, self._prefill),
            (" eval time =", _TIMING, self._decode),
            ("slot print_timing:", rf"{_TASK}\s*$", self._timings_follow),
            ("release:", rf"{_TASK} stop processing: n_(?:tokens|past) = {COUNT}", self._release),
            ("| new prompt,", rf".*(?:task\.n_tokens|n_prompt_tokens) = {COUNT}", self._prompt),
            ("| prompt processing", "", self._tick),
            ("draft acceptance", rf".*accepted / *{COUNT}", self._draft),
            ("all slots are idle", "", self._idle),
            ("cancel task, id_task = ", COUNT, self._cancel),
            ("send_error: task id = ", COUNT, self._cancel),
            ("request: POST ", r"\S*(?:completions?|messages|responses) \S+ (\d{3})", self._answered),
            ("system_info: n_threads = ", COUNT, self._threads),
            ("build", r"(?:_info: b|: | )(\d{1,6})(?:-| \()([0-9a-f]{7,12})\b", self._build),
            ("load_model: loading model '", r"(.+)'", self._loading),
            ("llama_context: ", r"(flash_attn|n_ubatch) += (\w{1,12})", self._flag),
            ("llama_kv_cache", r".* K \((\w{1,8})\):.* V \((\w{1,8})\):", self._cache_types),
            ("load_tensors: offloaded ", rf"{COUNT}/{COUNT} layers", self._offloaded),
            ("cannot meet free memory target", "", self._fitted),
            ("| task -1 | new slot, n_ctx", rf"(?:_slot)? = {COUNT}", self._loaded),
            ("load_model: initializing, ", rf".*n_ctx_slot = {COUNT}", self._loaded),
            ("entering sleeping state", "", self._sleep),
            ("cleaning up before exit", "", self._exit),
            ("instance name=", r".* exited with status (-?\d+)", self._child_exit),
        ]

    def _runner(self, line: Line) -> Runner:
        return self.embedded or self.runners.get(line.port)

    def _clock(self, line: Line) -> None:
        if not line.port and (stamp := line.uptime) is not None:
            self.uptime += stamp - self._stamp if stamp >= self._stamp else stamp
            self._stamp = stamp

    def _progress(self) -> Progress:
        self._steps += 1
        return Progress(len(self._heard), self._steps if self._ticks else None)

    @staticmethod
    def _key(line: Line) -> tuple[str, int] | None:
        """For a message that follows the task's number."""
        number = line.prefix.rpartition("| task ")[2].strip(" |")
        return (line.port, int(number)) if number.isdecimal() and len(number) <= 12 else None

    def _new_task(self, line: Line, number: int) -> _Task:
        runner = self.runners.by_task(number) if self.embedded else self.runners.get(line.port)
        runner.last_task, runner.next_task, runner.used = number, None, True
        return _Task(runner, number, overlapped=bool(self._tasks))

    def _task(self, line: Line, key: tuple[str, int]) -> _Task:
        if self._released and self._released.number == key[1]:
            return self._released  # Builds before late 2025 release a task before they print its timings.
        return self._tasks.get(key) or self._new_task(line, key[1])

    def _launch(self, line: Line) -> Iterator[Record]:
        yield from self.flush()
        self._clock(line)
        key = line.port, int(line.found[1])
        self._tasks.pop(key, None)
        for other, task in list(self._tasks.items()):
            task.overlapped, task.outlived = True, task.outlived + 1
            if task.outlived > (_OUTLIVED if len(self._tasks) < _OUTLIVED else _MAX_TASKS):
                del self._tasks[other]
        self._tasks[key] = self._new_task(line, key[1])
        self._heard = {key, *self._heard} & self._tasks.keys()
        self._released, self.stopped_cleanly = None, False
        yield self._progress()

    def _prompt(self, line: Line) -> None:
        if (key := self._key(line)) and (task := self._tasks.get(key)):
            task.prompt = int(line.found[1])

    def _working(self, key: tuple[str, int] | None) -> list[Record]:
        if key and key in self._tasks:
            self._heard.add(key)
        return [self._progress()]

    def _tick(self, line: Line) -> list[Record]:
        return self._working(self._key(line))

    def _decoding(self, line: Line) -> list[Record]:
        self._ticks = True
        return self._working((line.port, int(line.found[1])))

    def _timings_follow(self, line: Line) -> Iterator[Record]:
        yield from self.flush()
        self._timed = self._task(line, (line.port, int(line.found[1])))
        self._timed.ended = line.at

    def _prefill(self, line: Line) -> Iterator[Record]:
        if "llama_p" in line.prefix:  # The totals of a whole run, which llama-cli prints.
            return
        key = self._key(line)
        if key or not self._timed or self._timed.prefill:
            yield from self.flush()
            self._timed = self._task(line, key) if key else _Task(self._runner(line), -1)
        self._timed.prefill = int(line.found[2]), float(line.found[1]) / 1000
        self._timed.ended = line.at or self._timed.ended

    def _decode(self, line: Line) -> list[Record]:
        if not (task := self._timed):
            return []
        task.decode = int(line.found[2]), float(line.found[1]) / 1000
        task.runner.next_task = task.number + task.decode[0]
        return self._end((line.port, task.number))

    def _draft(self, line: Line) -> None:
        if self._timed:
            self._timed.drafted = int(line.found[1])

    def _release(self, line: Line) -> Iterator[Record]:
        self._clock(line)
        key = line.port, int(line.found[1])
        timed = self._timed
        if timed and timed.number in (key[1], -1) and timed.final_tokens is None:
            timed.final_tokens = int(line.found[2])
        else:
            self._released = self._task(line, key)
            self._released.final_tokens = int(line.found[2])
        yield from self.flush()
        yield from self._end(key)

    def _end(self, key: tuple[str, int]) -> list[Record]:
        self._tasks.pop(key, None)
        return self.unheard()

    def unheard(self) -> list[Record]:
        """Once anything ends, a task counts as running only when it is heard from again.
        So one whose end was missed is not taken for a hang."""
        if not self._heard:
            return []
        self._heard.clear()
        return [self._progress()]

    def _cancel(self, line: Line) -> list[Record]:
        return self._end((line.port, int(line.found[1])))

    def _idle(self, line: Line) -> Iterator[Record]:
        yield from self.flush()
        if not self.embedded:  # There, it speaks for only one of the runners.
            port = line.port
            self._tasks = {key: task for key, task in self._tasks.items() if key[0] != port}
        yield from self.unheard()

    def all_ended(self) -> Iterator[Record]:
        yield from self.flush()
        self._tasks.clear()
        self._released = None
        yield from self.unheard()

    def _answered(self, line: Line) -> Iterator[Record]:
        yield from self.flush()
        if line.found[1] == "500" and not self.embedded:  # 503 only says that it is still loading.
            runner = self._runner(line)
            yield Request(runner.model, runner.software, line.at, failed=True)

    def flush(self) -> Iterator[Record]:
        """The request whose timings have been read, without waiting for more of its lines."""
        task, self._timed = self._timed, None
        if not (task and task.prefill and task.decode):
            return
        (new, prefill), (generated, decode) = task.prefill, task.decode
        self.has_timed, depth = True, task.prompt
        if depth is None and task.final_tokens is not None:
            depth = task.final_tokens - generated + 1  # The last token never enters the context.
        if depth is not None and depth < new:  # The context was shifted.
            depth = None
        yield Request(
            task.runner.model,
            task.runner.software,
            task.ended,
            cached_tokens=None if depth is None else depth - new,
            new_tokens=new,
            prefill_seconds=prefill,
            generated_tokens=generated,
            decode_seconds=decode,
            depth=depth,
            drafted_tokens=task.drafted,
            overlapped=task.overlapped,
            any_model=bool(self.embedded and not task.runner.model),
        )

    def _build(self, line: Line) -> None:
        if not self.embedded:
            self._runner(line).build = f"b{line.found[1]}-{line.found[2]}"

    def _threads(self, line: Line) -> None:
        self._runner(line).flags["threads"] = line.found[1]

    def _flag(self, line: Line) -> None:
        self._runner(line).flags[line.found[1].removeprefix("n_")] = line.found[2]

    def _cache_types(self, line: Line) -> None:
        self._runner(line).flags["cache"] = f"{line.found[1]}/{line.found[2]}"

    def _fitted(self, line: Line) -> None:
        self._runner(line).fitted = True

    def _offloaded(self, line: Line) -> None:
        self.offloaded(self._runner(line), int(line.found[1]), int(line.found[2]))

    @staticmethod
    def offloaded(runner: Runner, layers: int, total: int) -> None:
        if runner.gpu_ratio is None and total:  # A second such line is the draft model's.
            runner.gpu_ratio, runner.loading = min(1, layers / total), True
            if layers < total:
                runner.flags["gpu_layers"] = str(layers)

    def _loading(self, line: Line) -> Iterator[Record]:
        if self.embedded:
            return
        yield from self.all_ended()
        self._clock(line)
        last = self._runner(line)
        # The build and the threads are printed before this line, and the other flags after it.
        threads = {name: value for name, value in last.flags.items() if name == "threads"}
        runner = Runner(model_name(line.found[1]), last.build, threads, loading=True, slept=last.slept)
        runner.began = line.uptime or line.at
        self.runners.put(line.port, runner)
        self.stopped_cleanly = False

    def _loaded(self, line: Line) -> Iterator[Record]:
        runner = self._runner(line)
        if self.embedded:
            runner.context = int(line.found[1])
        elif runner.loading or runner.used:
            yield from self.all_ended()
            if not runner.loading:  # The line that names the model is missing.
                runner = self.runners.put(line.port, Runner())
            now = line.uptime or line.at
            seconds = now - runner.began if now and runner.began and now > runner.began else None
            runner.context = int(line.found[1])
            yield self.load(runner, line.at, seconds, runner.slept)

    @staticmethod
    def load(runner: Runner, at: float | None, seconds: float | None, after_idling: bool) -> ModelLoad:
        runner.loading = runner.used = runner.slept = False
        share = runner.gpu_ratio if runner.fitted or runner.gpu_ratio == 1 else None
        return ModelLoad(runner.model, runner.software, at, seconds, runner.context, share, after_idling)

    def _sleep(self, line: Line) -> Iterator[Record]:
        self._runner(line).slept = True
        return self._idle(line)

    def _exit(self, line: Line) -> Iterator[Record]:
        self._clock(line)
        self.stopped_cleanly |= not (line.port or self.embedded)
        return self._idle(line)

    def _child_exit(self, line: Line) -> Iterator[Record]:
        self._clock(line)
        yield from self.all_ended()
        if line.found[1] != "0":
            yield Exit(crashed=True, runner=True)
