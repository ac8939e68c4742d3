"""What is kept of each name. A call only appends to a list, which needs no lock; sums are made in batches."""

import math
import os
import warnings
from array import array
from bisect import bisect_right
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from latmond.detect.latency.detector import LatencyDetector
    from latmond.model.verdicts import LatencyVerdict

NAME_LIMIT, NAME_LENGTH = 256, 200
OTHER = "(other)"
BATCH, FIRST, RECENT = 256, 500, 1000
BOUNDS = tuple(float(f"{digits}e{power}") for power in range(-5, 2) for digits in (1, 2.5, 5))


class Totals(NamedTuple):
    calls: int = 0
    seconds: float = 0.0
    least: float = math.inf
    most: float = 0.0
    buckets: tuple[int, ...] = (0,) * len(BOUNDS)
    """The calls that took at most each of BOUNDS."""


class Record:
    def __init__(self) -> None:
        self.pending: list[float] = []
        self._totals = Totals()
        self._first, self._recent = array("d"), array("d")
        self.renew()

    def renew(self) -> None:
        self._lock, self._judging = Lock(), Lock()
        self._detector: LatencyDetector | None = None
        self._judged = 0

    def fold_if_free(self) -> None:
        """Timed code never waits: it may be a signal handler, inside the very thread that holds the lock."""
        if self._lock.acquire(blocking=False):
            try:
                self._fold()
            finally:
                self._lock.release()

    def _fold(self) -> None:
        if not (batch := self.pending[:]):
            return
        del self.pending[: len(batch)]  # Other threads may have appended since.
        self._first.fromlist(batch[: FIRST - len(self._first)])
        self._recent.fromlist(batch[-RECENT:])
        del self._recent[:-RECENT]
        batch.sort()
        old = self._totals
        self._totals = Totals(
            old.calls + len(batch),
            old.seconds + sum(batch),
            min(old.least, batch[0]),
            max(old.most, batch[-1]),
            tuple(n + bisect_right(batch, bound) for n, bound in zip(old.buckets, BOUNDS, strict=True)),
        )

    def read(self) -> "tuple[Totals, array[float]]":
        """The totals, and the latest calls."""
        with self._lock:
            self._fold()
            return self._totals, self._recent[:]

    def judge(self) -> "LatencyVerdict":
        """Show the detector the calls that it has not seen, as far as they were kept."""
        from latmond.detect.latency.detector import LatencyDetector

        with self._judging:
            totals, recent = self.read()
            detector = self._detector = self._detector or LatencyDetector()
            for seconds in self._first[self._judged : totals.calls]:
                detector.observe(seconds)
            unseen = totals.calls - max(self._judged, min(FIRST, totals.calls))
            if unseen > len(recent):
                detector.gap()
            for seconds in recent[max(0, len(recent) - unseen) :]:
                detector.observe(seconds)
            self._judged = totals.calls
            return detector.verdict


records: dict[str, Record] = {}
_enabled = True


def add(name: str, seconds: float) -> None:
    if _enabled:
        record = records.get(name) or _open(name)
        record.pending.append(seconds)
        if len(record.pending) >= BATCH:
            record.fold_if_free()


def _open(name: str) -> Record:
    if len(records) < NAME_LIMIT:
        return records.setdefault(name, Record())
    if other := records.get(OTHER):
        return other
    other = records.setdefault(OTHER, Record())
    message = f"latmond times at most {NAME_LIMIT} names; {name!r} and later ones count as {OTHER!r}"
    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return other


def names() -> list[str]:
    """The names that have been timed, sorted."""
    return sorted(records.copy())


def reset(name: str | None = None) -> None:
    """Forget one name, or all of them, with their baselines. Timers and decorated functions carry on."""
    if name is None:
        records.clear()
    else:
        records.pop(name, None)


def disable() -> None:
    """Stop recording, in all threads. What was recorded stays."""
    global _enabled
    _enabled = False


def enable() -> None:
    """Record again."""
    global _enabled
    _enabled = True


def _after_fork() -> None:
    """A thread that held a lock, or was feeding a detector, does not exist in the child."""
    for record in records.values():
        record.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
