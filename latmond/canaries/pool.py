"""The daemon's side of the workers: one for each device and backend, and one probe at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import asdict, replace

from latmond.canaries.warm_up import Run
from latmond.children.supervisor import Child, ChildError, Message
from latmond.core.backoff import Backoff
from latmond.model.probes import Canary, CanaryError, Failure, Probe, Reason

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")


class _Worker:
    def __init__(self, child: Child) -> None:
        self.child = child
        self.lock = asyncio.Lock()
        self.loaded: set[Canary] = set()

    async def ask(self, request: Message, timeout: float) -> Message:
        reply = await self.child.call(request, timeout)
        if "failed" in reply:
            raise CanaryError(Reason(reply["failed"]), reply["detail"])
        return reply

    async def stop(self) -> None:
        async with self.lock:
            await self.child.stop()


class Pool:
    """The workers that run canaries. It starts them as needed, and retries failures with a back-off."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.turn = asyncio.Lock()
        # Kept even when stopped, so that no second worker starts beside one that cannot be killed.
        self._workers: dict[tuple[str, str, str | None], _Worker] = {}
        self._backoffs: defaultdict[Canary, Backoff] = defaultdict(Backoff)
        self._errors: dict[Canary, str] = {}

    def child_of(self, canary: Canary) -> Child:
        return self._worker(canary).child

    def _worker(self, canary: Canary) -> _Worker:
        key = canary.backend, canary.device, canary.python
        if key not in self._workers:
            self._workers[key] = _Worker(
                Child("latmond.canaries.worker", python=canary.python, env=_ONE_THREAD, clock=self._clock)
            )
        return self._workers[key]

    async def probe(self, canary: Canary, timeout: float, load_timeout: float) -> Probe | Failure:
        """Probe a canary, first starting its worker and loading its model where needed."""
        worker, backoff = self._worker(canary), self._backoffs[canary]
        if not backoff.ready(self._clock()):
            return Failure(None, self._errors[canary])
        async with worker.lock:
            if worker.child.pid is None:
                worker.loaded.clear()
            try:
                began = self._clock()
                if canary not in worker.loaded:
                    await worker.ask({"load": asdict(canary)}, load_timeout)
                    worker.loaded.add(canary)
                loading = self._clock() - began
                async with self.turn:
                    probe = Probe(**await worker.ask({"probe": canary.name}, timeout))
            except ChildError as error:
                return Failure(None if error.kind == "waiting" else Reason(error.kind), str(error))
            except CanaryError as error:
                backoff.failed(self._clock())
                self._errors[canary] = str(error)
                worker.loaded.discard(canary)
                if not worker.loaded:  # It may have lost its device, and holds memory for nothing.
                    await worker.child.stop()
                return Failure(error.reason, str(error))
            if not canary.resident:
                await worker.child.stop()
                probe = replace(probe, cost_seconds=probe.cost_seconds + loading)
        backoff.succeeded(self._clock())
        return probe

    async def trace(self, canary: Canary, seconds: float, timeout: float) -> list[Run]:
        """Time each run for that long, of a resident canary that has been probed. Raises CanaryError."""
        worker = self._worker(canary)
        async with worker.lock, self.turn:
            try:
                reply = await worker.ask({"trace": canary.name, "seconds": seconds}, timeout)
            except ChildError as error:
                reason = Reason.TIMEOUT if error.kind == "timeout" else Reason.CRASHED
                raise CanaryError(reason, str(error)) from error
        return [Run(*run) for run in reply["runs"]]

    def reset_backoff(self, canary: Canary) -> None:
        """Call it when a probe is discarded, so that its failure does not delay the next one."""
        self._backoffs.pop(canary, None)
        self._errors.pop(canary, None)
        self.child_of(canary).reset_backoff()

    async def keep_only(self, canaries: Collection[Canary]) -> None:
        """Stop each worker that holds any other canary, which gives its memory back."""
        for canary in self._backoffs.keys() - set(canaries):
            del self._backoffs[canary]
            self._errors.pop(canary, None)
        unwanted = [w for w in self._workers.values() if not w.loaded or not w.loaded <= set(canaries)]
        await asyncio.gather(*(worker.stop() for worker in unwanted))
