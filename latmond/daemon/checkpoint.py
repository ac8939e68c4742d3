"""Decides what goes to the store and when, and hands the engine what comes back. It does no I/O."""

import math
from dataclasses import replace

from latmond.daemon.clock import Clock
from latmond.engine.engine import Engine
from latmond.engine.incidents import Journal
from latmond.model.records import Heartbeat
from latmond.model.snapshot import HistoryView, Snapshot
from latmond.store.writer import Keeper, News

_CHECKPOINT_SAMPLES = 12
_LEAK_SAMPLES = 120  # Their histories are large, and an SSD wears.
_TIGHT_MEMORY = 0.1  # of the total
_NEW_LOW = 0.75  # of the lowest available memory that was written lately
_LOW_SAMPLES = 120  # How long lately is.
_SILENT_SECONDS = 10.0


class Recorder:
    def __init__(self, engine: Engine, keeper: Keeper, boot: str | None, clock: Clock) -> None:
        self._engine, self._keeper, self._boot, self._clock = engine, keeper, boot, clock
        self._journal = Journal()
        self._news: News | None = None
        self._samples = 0
        self._lowest_written = math.inf

    def on_news(self, news: News) -> None:
        self._news = News(news.error)
        if past := news.past:
            self._engine.restore(past.baselines, past.leaks)
            self._journal.resume(past.incidents, past.heartbeat, self._boot)
        for request in news.requests:
            self._engine.carry_out(request)
        self._keeper.caught_up(news.requests)
        self._engine.on_pause(news.pause)

    def note(self, snapshot: Snapshot, *, sampled: bool = False) -> tuple[Snapshot, bool]:
        """The snapshot with its history, and whether there is something to write."""
        journal = self._journal
        journal.observe(snapshot, sampled=sampled)
        if sampled:
            self._samples += 1
        running_out = sampled and self._running_out()
        if writing := journal.urgent or (sampled and self._samples % _CHECKPOINT_SAMPLES == 1):
            self._write(leaks=sampled and self._samples % _LEAK_SAMPLES == 1 and self._samples > 1)
        elif writing := running_out:
            self._keeper.put(heartbeat=self._heartbeat())
        error = self._keeper.stuck(_SILENT_SECONDS) or (self._news.error if self._news else None)
        up = False if error else (True if self._news else None)
        return replace(
            snapshot, history=HistoryView(journal.recent, dict(journal.counts), up, error)
        ), writing

    def _running_out(self) -> bool:
        """The machine may be about to freeze, and the last readings would tell why.

        Memory that is merely low is usual with a large model loaded, so only a new low counts.
        """
        total, available = self._journal.memory.total_bytes, self._journal.memory.available_bytes
        if total is None or available is None:
            return False
        falling = available < min(_TIGHT_MEMORY * total, _NEW_LOW * self._lowest_written)
        if falling or self._samples % _LOW_SAMPLES == 1:
            self._lowest_written = available
        return falling

    def _heartbeat(self, *, stopped: bool = False) -> Heartbeat:
        journal = self._journal
        return Heartbeat(self._clock.wall(), stopped, journal.memory, journal.counters, self._boot)

    def _write(self, *, leaks: bool, stopped: bool = False) -> None:
        self._keeper.put(
            self._journal.take_changes(),
            self._engine.ledger.take_changes(),
            self._engine.leak_records() if leaks else None,
            self._heartbeat(stopped=stopped),
        )

    def close(self) -> None:
        self._journal.close(self._clock.wall())
        self._write(leaks=self._samples > 0, stopped=True)
