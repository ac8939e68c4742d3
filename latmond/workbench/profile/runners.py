"""Runs a target: a model in a supervised worker of its own, or completions on an LLM server."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from latmond.canaries.pool import THREAD_VARIABLES
from latmond.children.supervisor import Child, ChildError, Message
from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.llm.target import LlmTarget
from latmond.model.devices import REMOTE
from latmond.model.llm import Completion, LlmError, NoChatError, ServerStatus
from latmond.model.probes import Canary
from latmond.workbench.profile.meters import memory_of, memory_with_children
from latmond.workbench.profile.targets import Target

if TYPE_CHECKING:
    from latmond.llm.server import LlmServer

_LLM_FIGURES = ("tokens", "first_token_seconds", "decode_tokens_per_second", "prefill_tokens_per_second")
_WATCH_SECONDS, _WATCH_SHARE = 0.02, 0.1
"""How often a function's child processes are sampled, and the most of a core that this may take."""

Facts = dict[str, Any]
"""Fields of a Profile."""


class TargetError(InputError):
    def __init__(self, target: Target, reason: str) -> None:
        super().__init__(f"{target.name}: {reason}")
        self.reason = reason


class WorkerRunner:
    def __init__(self, target: Target, canary: Canary) -> None:
        self.target = target
        variables = (*THREAD_VARIABLES, "LP_NUM_THREADS") if target.threads else ()
        env = dict.fromkeys(variables, str(target.threads))
        self._canary, self._most = canary, 0
        self._child = Child("latmond.canaries.profiler", python=canary.python, env=env)
        self._group: int | None = None

    async def _watch_children(self) -> None:
        """A function's child may live only during a run, so it is looked for while the worker works."""
        cost = 0.0
        while self._canary.backend == "python" and (pid := self._child.pid):
            self._group = pid
            await asyncio.sleep(max(_WATCH_SECONDS, cost / _WATCH_SHARE))
            began = time.thread_time()
            self._most = max(self._most, memory_with_children(pid))
            cost = time.thread_time() - began

    async def ask(self, do: str, **arguments: Any) -> Message:
        timeout = self.target.timeout + min(arguments.get("seconds", 0), 1)
        watcher = asyncio.create_task(self._watch_children())
        try:
            reply = await self._child.call({"do": do, **arguments}, timeout)
        except ChildError as error:
            advice = "; --timeout allows more" if error.kind == "timeout" else ""
            raise TargetError(self.target, f"{error}{advice}") from error
        finally:
            watcher.cancel()
        if "failed" in reply:
            raise TargetError(self.target, reply["failed"])
        return reply

    async def load(self) -> Facts:
        """Makes it ready, and runs it once."""
        return await self.ask("load", canary=asdict(self._canary)) | {"backend": self._canary.backend}

    async def time(self, seconds: float, runs: int) -> list[tuple[float, float]]:
        """The start and length of one run or more, until either limit is reached."""
        reply = await self.ask("time", seconds=seconds, runs=runs)
        return list(zip(reply["starts"], reply["seconds"], strict=True))

    def memory(self) -> float | None:
        if not (self._child.pid and (found := memory_of(self._child.pid))):
            return None
        held = max(found[0], memory_with_children(self._child.pid))
        self._most = max(self._most, found[1], held)
        return held

    async def peak_memory(self) -> float | None:
        return max(self._most, (await self.ask("peak"))["bytes"]) if self.memory() else None

    async def inspect(self) -> Facts:
        return await self.ask("inspect")

    async def aclose(self) -> None:
        await self._child.stop()
        if self._group:  # What the function started would outlive it, and slow the targets that follow.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGTERM)


class ServerRunner:
    """Asks for the server's status before each completion, so that it never loads or wakes a model."""

    def __init__(self, target: Target, server: "LlmServer") -> None:
        self.target, self._server, self._completions = target, server, list[Completion]()

    async def _complete(self) -> tuple[ServerStatus, Completion]:
        try:
            status = await self._server.consider(await self._server.recognise(), sparing=False)
            if not status.chosen:
                raise TargetError(self.target, f"{status.why_not}; latmond never loads or wakes a model")
            self._memory = status.chosen.memory_bytes
            return status, await self._server.complete(status, status.chosen)
        except (LlmError, NoChatError) as error:
            raise TargetError(self.target, str(error)) from error

    async def load(self) -> Facts:
        (status, first), target = await self._complete(), self._server.target
        assert status.chosen
        device = kind.device() if (kind := status.chosen.device) else None
        return {
            "backend": "llm",
            "runtime": clean(f"{status.kind} {status.version}") + f", {clean(status.chosen.name, 200)}",
            "device": target.device or (device if target.local else REMOTE),
            "load_seconds": {"first_run": first.seconds},
        }

    async def time(self, seconds: float, runs: int) -> list[tuple[float, float]]:
        _, completion = await self._complete()
        self._completions.append(completion)
        return [(0.0, completion.seconds)]

    async def ask(self, do: str, **arguments: Any) -> Message:
        """A server has no worker to ask."""
        return {}

    def memory(self) -> float | None:
        return None

    async def peak_memory(self) -> float | None:
        return self._memory

    async def inspect(self) -> Facts:
        found = {key: [v for each in self._completions if (v := getattr(each, key))] for key in _LLM_FIGURES}
        return {"llm": {key: median(values) for key, values in found.items() if values}}


Runner = WorkerRunner | ServerRunner
"""Runs one target. Every method raises TargetError if the target fails."""


@asynccontextmanager
async def running(target: Target, scratch: Path) -> AsyncIterator[Runner]:
    if isinstance(target.what, LlmTarget):
        from latmond.llm.server import LlmServer

        yield ServerRunner(target, LlmServer(target.what))
    else:
        async with aclosing(WorkerRunner(target, replace(target.what, cache_dir=str(scratch)))) as runner:
            yield runner
