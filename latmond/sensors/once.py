"""Reads the sensors without the daemon. A broken driver can hang a read, but not the command that asked."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple, Self, TypeVar

from latmond.core.units import format_duration
from latmond.model.readings import Quantity, Sample, Sensor, Values, close_sensor

T = TypeVar("T")

_MAX_SEARCH_READS = 400


class SensorResults(NamedTuple):
    values: Values
    """The readings of all the sensors that answered."""
    outcomes: Mapping[str, Sample | Exception]
    """What each sensor gave or raised, by its name. One that hangs has a TimeoutError."""


class DeadlineThread:
    """Runs calls on one thread. Unlike an executor's, it does not hold up the exit when it is stuck."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        while call := self._calls.get():
            call()

    def call(self, function: Callable[[], T]) -> T:
        """Raises TimeoutError if it takes too long, and at once if an earlier call has still not ended."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                finish = partial(future.set_result, function())
            except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
                finish = partial(future.set_exception, error)
            self._idle.release()
            finish()

        if self._idle.acquire(blocking=False):
            self._calls.put(run)
            with suppress(TimeoutError):
                future.exception(self._timeout)
        if not future.done():
            raise TimeoutError(f"no answer within {format_duration(self._timeout)}")
        return future.result()


@contextmanager
def sensor_reader(sensors: Sequence[Sensor], timeout: float) -> Iterator[Callable[[], SensorResults]]:
    """Gives a function that reads the sensors in turn, each within `timeout`. Closes them at the end."""
    with ExitStack() as stack:
        threads = [(sensor, stack.enter_context(DeadlineThread(timeout))) for sensor in sensors]
        try:
            yield lambda: _merge({sensor.name: _read(sensor, thread) for sensor, thread in threads})
        finally:
            for sensor, thread in threads:
                with suppress(TimeoutError):
                    thread.call(partial(close_sensor, sensor))


def read_once(sensors: Sequence[Sensor], timeout: float, rate_seconds: float = 0) -> SensorResults:
    """Rates, such as CPU use, need two reads: `rate_seconds` asks for a second one that much later."""
    with sensor_reader(sensors, timeout) as read:
        if rate_seconds:
            read()
            time.sleep(rate_seconds)
        return read()


def _read(sensor: Sensor, thread: DeadlineThread) -> Sample | Exception:
    try:
        for _ in range(_MAX_SEARCH_READS):
            sample = thread.call(lambda: sensor.read(time.monotonic()))
            # A sensor that spreads a search over many reads is read until the search has ended.
            if not getattr(sensor, "searching", False):
                break
    except Exception as error:  # noqa: BLE001 - reported as the sensor's outcome
        return error
    return sample


def _merge(outcomes: Mapping[str, Sample | Exception]) -> SensorResults:
    values: dict[Quantity, dict[tuple[str, ...], float]] = {}
    for _, outcome in sorted(outcomes.items()):
        for quantity, value, labels in outcome.readings if isinstance(outcome, Sample) else ():
            if math.isfinite(value):
                values.setdefault(quantity, {})[labels] = value
    return SensorResults(values, outcomes)
