"""Runs a model until its device is at full speed, so that a probe times the chip and not its governor.

A governor can hold a low clock flat before it steps up, so only a long warm-up, a *survey*, shows how long
the ramp is. Surveys are rare. The probes between them warm up for as long as the surveys found necessary.
"""

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from latmond.canaries.backends import LoadedModel

LIMIT_SECONDS = 0.2
FULL_SPEED = 1.15
"""A run is at full speed if it takes no more than this many times the settled run time."""
PROBES_PER_SURVEY = 200
_SAVED_SURVEYS = 3
_AGREEING = 3
"""Other load can look like a ramp once, but a governor does the same every time."""
_MARGIN = 1.25
_SLOW, _SLOW_PROBES = 1.3, 2


class Run(NamedTuple):
    start: float
    seconds: float
    device_seconds: float | None = None

    @property
    def end(self) -> float:
        return self.start + self.seconds


def timed_run(model: LoadedModel, clock: Callable[[], float]) -> Run:
    model.prepare()
    start = clock()
    device_seconds = model.run()
    return Run(start, clock() - start, device_seconds)


def settled_seconds(runs: Sequence[Run]) -> float:
    """The usual run time in the last quarter of the time that the runs took."""
    since = runs[-1].end - (runs[-1].end - runs[0].start) / 4
    return statistics.median(run.seconds for run in runs if run.end >= since)


def ramp_seconds(runs: Sequence[Run]) -> float:
    """From waking to the first run at full speed. It is 0 if only the wake-up run was slower.

    Contention only adds time, so one fast run proves that the clock is up, whatever comes after it.
    """
    if len(runs) < 2:
        return 0.0
    return _time_to(runs, settled_seconds(runs[1:]))


def _time_to(runs: Sequence[Run], settled: float) -> float:
    first = next(run for run in runs[1:] if run.seconds <= FULL_SPEED * settled)
    return 0.0 if first is runs[1] else first.start - runs[0].start


class WarmUp:
    """What is known of one model's ramp."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """How long a probe warms up, from the start of its wake-up run."""
        self._found: deque[float] = deque(maxlen=_AGREEING)
        self._settled: float | None = None
        self._confirming = False
        self._slow_probes = 0
        self._credit = _SAVED_SURVEYS * PROBES_PER_SURVEY

    def run(self, model: LoadedModel, clock: Callable[[], float]) -> float:
        """Wake the device and warm it up. Returns the seconds of the wake-up run."""
        survey = self._survey_is_due()
        # A survey that repeats the last one knows full speed when it sees it.
        goal = self._settled if self._confirming else None
        runs = [timed_run(model, clock)]
        while runs[-1].end - runs[0].start < (LIMIT_SECONDS if survey else self.seconds):
            runs.append(timed_run(model, clock))
            if goal and runs[-1].seconds <= FULL_SPEED * goal:
                self._learn(_time_to(runs, goal))
                break
        else:
            if survey and len(runs) > 1:
                self._settled = settled_seconds(runs[1:])
                self._learn(ramp_seconds(runs))
        return runs[0].seconds

    def observe(self, fastest: float) -> None:
        """Takes a probe's fastest timed run. If even that is slow, the warm-up may have been too short."""
        self._credit = min(self._credit, _SAVED_SURVEYS * PROBES_PER_SURVEY) + 1
        if self._settled:
            self._slow_probes = self._slow_probes + 1 if fastest > _SLOW * self._settled else 0
            self._settled = min(self._settled, FULL_SPEED * fastest)

    def _survey_is_due(self) -> bool:
        if self._settled is None or self._confirming:
            return True
        # Slow probes may draw on the saved surveys, as when the load that held the clock up has ended.
        needed = 1 if self._slow_probes >= _SLOW_PROBES else _SAVED_SURVEYS
        return self._credit >= needed * PROBES_PER_SURVEY

    def _learn(self, ramp: float) -> None:
        if not self._confirming:
            self._credit -= PROBES_PER_SURVEY
        self._slow_probes = 0
        self._found.append(ramp)
        enough = min(LIMIT_SECONDS, _MARGIN * max(self._found))
        if len(self._found) == _AGREEING and (min(self._found) > self.seconds or enough < self.seconds):
            self.seconds = enough
        self._confirming = ramp > self.seconds
