"""The faults that show in the pattern of requests, and need no baseline."""

from collections import deque
from itertools import pairwise
from statistics import median

from latmond.model.evidence import Evidence, Fact
from latmond.model.requests import RECENT_REQUESTS, ModelLoad, Request, RequestVerdict
from latmond.model.verdicts import Cause

_LOST_TURNS = 6
_LOST_TURNS_UNPROVEN = 10  # if the cache was not seen to work, since unrelated prompts can grow by chance
_LONG_PROMPT = 4000
_LOADS = 5
_LOAD_GAP = 480.0
_BY_HAND = 60.0
_REQUESTS_PER_LOAD = 4
_LONG_WAIT = 15.0
_QUEUES = 4
_FAILURES = 4


class LostCache:
    """A conversation shows as prompts that each grow a little. Its cache is lost if each is read whole."""

    def __init__(self) -> None:
        self.verdict: RequestVerdict | None = None
        self.shown = False
        self._last: Request | None = None
        self._score = self._asides = 0
        self._since: float | None = None
        self._lost: deque[Request] = deque(maxlen=_LOST_TURNS)
        self._kept: deque[bool] = deque(maxlen=50)

    def loaded(self) -> None:
        """A load empties the cache, which is no fault of the client's."""
        self._last = None

    def observe(self, request: Request) -> None:
        self.shown, last = False, self._last
        if not request.depth or request.cached_tokens is None or request.count > 1 or request.any_model:
            return
        before = (last.depth or 0) if last else 0
        if before >= _LONG_PROMPT and request.depth < before / 4 and self._asides < 2:
            self._asides += 1  # Such as a title for the chat.
            return
        self._last, self._asides = request, 0
        if not last:
            return
        reply, growth = last.generated_tokens or 0, request.depth - before
        continues = min(max(1, reply), 30) <= growth <= reply + max(400, before / 4)
        kept = request.cached_tokens >= before / 4
        self._kept.append(kept and continues)
        self.shown = continues and not kept
        if self.shown:
            if not self._score:
                self._since = request.ended
            self._lost.append(request)
        needed = _LOST_TURNS if sum(self._kept) >= 5 else _LOST_TURNS_UNPROVEN
        self._score = max(0, min(needed + 2, self._score + (1 if self.shown else -3 if kept else -2)))
        if not self._score:
            self.verdict = None
        elif self.shown and (self.verdict or (self._score >= needed and self._costly())):
            seconds = median(each.prefill_seconds or 0 for each in self._lost)
            depth = median(each.depth or 0 for each in self._lost)
            evidence = Evidence(Fact.REREAD, seconds, depth, len(self._lost))
            self.verdict = RequestVerdict(Cause.CACHE_LOST, (evidence,), request.model, since=self._since)

    def _costly(self) -> bool:
        """Reading again takes 10 s a turn, or more than a moment and longer than the reply."""
        reading = median(each.prefill_seconds or 0 for each in self._lost)
        return reading >= min(10, max(0.3, median(each.decode_seconds or 0 for each in self._lost)))


class Reloads:
    """One model is loaded again and again, soon after the last time and with few requests in between."""

    def __init__(self) -> None:
        self.verdict: RequestVerdict | None = None
        self._loads: deque[tuple[float, ModelLoad]] = deque(maxlen=100)
        self._requests = 0

    def _end_if_over(self, now: float) -> None:
        if self._loads and (self._requests > _REQUESTS_PER_LOAD or abs(now - self._loads[-1][0]) > _LOAD_GAP):
            self._loads.clear()
            self.verdict = None

    def served(self, count: int, now: float) -> None:
        self._requests += count
        self._end_if_over(now)

    def observe(self, load: ModelLoad, now: float, swapped: bool) -> None:
        """`swapped` says that another model was loaded since this one last was."""
        self._end_if_over(now)
        then, last = self._loads[-1] if self._loads else (now, load)
        # With nothing to force it, a load is the owner's own restart, unless it comes too fast for that.
        forced = swapped or not load.context or load.context != last.context
        by_hand = not forced and (last.software != load.software or now - then > _BY_HAND)
        if load.after_idling or by_hand or not load.model:
            self._loads.clear()
        self._loads.append((now, load))
        self._requests, self.verdict = 0, None
        if (count := len(self._loads)) < _LOADS:
            return
        contexts = [each.context for _, each in self._loads if each.context]
        changes, detail = sum(a != b for a, b in pairwise(contexts)), ""
        if changes:
            often = "each time" if changes == count - 1 else "at times"
            detail = f", with a different context length {often} ({min(contexts):,} to {max(contexts):,})"
        began, first = self._loads[0]
        evidence = Evidence(Fact.RELOADED, abs(now - began), window=count, detail=detail)
        self.verdict = RequestVerdict(Cause.RELOADING, (evidence,), load.model, since=first.at)


class Queue:
    """A queue keeps forming. One that never empties is a batch job, which fills the server on purpose."""

    def __init__(self) -> None:
        self.verdict: RequestVerdict | None = None
        self.shown = False
        self._recent: deque[tuple[float, float | None]] = deque(maxlen=RECENT_REQUESTS)

    def observe(self, request: Request) -> None:
        self.shown = (request.queued_seconds or 0) >= _LONG_WAIT
        if request.queued_seconds is not None or self.verdict:
            self._recent.append((request.queued_seconds or 0, request.ended))
        formed = sum(a < 2 and b >= _LONG_WAIT for (a, _), (b, _) in pairwise(self._recent))
        if formed < (2 if self.verdict else _QUEUES):
            self.verdict = None
            return
        waits = [each for each in self._recent if each[0] >= _LONG_WAIT]
        evidence = Evidence(Fact.REQUESTS_WAIT, median(s for s, _ in waits), len(waits), len(self._recent))
        since = self.verdict.since if self.verdict else waits[0][1]
        self.verdict = RequestVerdict(Cause.QUEUEING, (evidence,), request.model, since=since)


class Failures:
    def __init__(self) -> None:
        self.verdict: RequestVerdict | None = None
        self.count = 0
        self._since: float | None = None

    def observe(self, request: Request) -> None:
        if not self.count:
            self._since = request.ended
        self.count, self.verdict = self.count + 1 if request.failed or request.repeated else 0, None
        if self.count >= _FAILURES:
            what = "got one token over and over" if request.repeated else "failed with a server error"
            evidence = Evidence(Fact.REQUESTS_FAILED, window=self.count, detail=what)
            self.verdict = RequestVerdict(Cause.STUCK, (evidence,), request.model, since=self._since)
