"""Decides what goes to the store and when, and hands the engine what comes back. It does no I/O."""

import math
from dataclasses import replace

from latmond.daemon.clock import Clock
from latmond.engine.engine import Engine
from latmond.engine.incidents import IncidentTracker
from latmond.model.records import Heartbeat
from latmond.model.snapshot import HistoryView, Snapshot
from latmond.store.writer import StoreUpdate, StoreWriter

_CHECKPOINT_SAMPLES = 12
_LEAK_SAMPLES = 120  # Their histories are large, and an SSD wears.
_TIGHT_MEMORY = 0.1  # of the total
_NEW_LOW = 0.75  # of the lowest available memory that was written lately
_LOW_SAMPLES = 120  # How long lately is.
_SILENT_SECONDS = 10.0


class Checkpointer:
    def __init__(self, engine: Engine, writer: StoreWriter, boot: str | None, clock: Clock) -> None:
        self._engine, self._writer, self._boot, self._clock = engine, writer, boot, clock
        self._incidents = IncidentTracker()
        self._update: StoreUpdate | None = None
        self._samples = 0
        self._lowest_written = math.inf

    def on_update(self, update: StoreUpdate) -> None:
        self._update = StoreUpdate(update.error)
        if past := update.past:
            self._engine.restore(past.baselines, past.leaks)
            self._incidents.resume(past.incidents, past.heartbeat, self._boot)
        for command in update.requests:
            self._engine.apply_command(command)
        self._writer.acknowledge(update.requests)
        self._engine.on_pause(update.pause)

    def note(self, snapshot: Snapshot, *, sampled: bool = False) -> tuple[Snapshot, bool]:
        """The snapshot with its history, and whether there is something to write."""
        incidents = self._incidents
        incidents.observe(snapshot, sampled=sampled)
        if sampled:
            self._samples += 1
        running_out = sampled and self._running_out()
        if writing := incidents.urgent or (sampled and self._samples % _CHECKPOINT_SAMPLES == 1):
            self._write(leaks=sampled and self._samples % _LEAK_SAMPLES == 1 and self._samples > 1)
        elif writing := running_out:
            self._writer.put(heartbeat=self._heartbeat())
        error = self._writer.stuck(_SILENT_SECONDS) or (self._update.error if self._update else None)
        up = False if error else (True if self._update else None)
        return replace(
            snapshot, history=HistoryView(incidents.recent, dict(incidents.counts), up, error)
        ), writing

    def _running_out(self) -> bool:
        """The machine may be about to freeze, and the last readings would tell why.

        Memory that is merely low is usual with a large model loaded, so only a new low counts.
        """
        total, available = self._incidents.memory.total_bytes, self._incidents.memory.available_bytes
        if total is None or available is None:
            return False
        falling = available < min(_TIGHT_MEMORY * total, _NEW_LOW * self._lowest_written)
        if falling or self._samples % _LOW_SAMPLES == 1:
            self._lowest_written = available
        return falling

    def _heartbeat(self, *, stopped: bool = False) -> Heartbeat:
        incidents = self._incidents
        return Heartbeat(self._clock.wall(), stopped, incidents.memory, incidents.counters, self._boot)

    def _write(self, *, leaks: bool, stopped: bool = False) -> None:
        self._writer.put(
            self._incidents.take_changes(),
            self._engine.baselines.take_changes(),
            self._engine.leak_records() if leaks else None,
            self._heartbeat(stopped=stopped),
        )

    def close(self) -> None:
        self._incidents.close(self._clock.wall())
        self._write(leaks=self._samples > 0, stopped=True)
