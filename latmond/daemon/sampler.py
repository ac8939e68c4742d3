"""Reads each sensor on a thread of its own, so that one that hangs costs only its own series."""

import asyncio
import contextlib
import functools
import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence

from latmond.core.units import format_duration
from latmond.model.readings import Sample, Sensor, UnavailableError, close_sensor

Deliver = Callable[[str, Sample | Exception, float], None]
"""Takes a sensor's name, what it gave, and how long that took."""

_ABSENT_SAMPLES = 6
"""A sensor that has never found anything to read is tried only this often. Waking its thread costs."""
_RELAY_SECONDS = 0.1
"""How long the sensors may take in turn, before those that still wait all start at once."""


class _Reader:
    """A daemon thread: unlike an executor's, it does not hold up the exit when it is stuck."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.busy = False
        self.began = 0.0
        self.skips = 0
        self.ever_present = False
        self.work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name=f"sensor {sensor.name}", daemon=True).start()

    def _run(self) -> None:
        while work := self.work.get():
            work()

    def take(self, sensor: Sensor) -> None:
        if sensor is not self.sensor:
            self.work.put(functools.partial(close_sensor, self.sensor))
            self.sensor, self.skips = sensor, 0

    def close(self) -> None:
        self.work.put(functools.partial(close_sensor, self.sensor))
        self.work.put(None)


class Sampler:
    """Each thread starts the next: run together, they would fight for the GIL at every system call."""

    def __init__(self, deliver: Deliver, clock: Callable[[], float]) -> None:
        self._deliver, self._clock = deliver, clock
        self._loop = asyncio.get_running_loop()
        self._readers: dict[str, _Reader] = {}
        self._timeout = 0.0
        self._round = asyncio.Lock()
        self._baton = threading.Lock()
        self._waiting: deque[_Reader] = deque()
        self._finished: deque[tuple[_Reader, Sample | Exception, float]] = deque()
        self._awaited: set[_Reader] = set()
        self._all_in: asyncio.Future[None] = self._loop.create_future()

    def use(self, sensors: Sequence[Sensor]) -> None:
        """Threads are kept by name, so that reloading never piles up stuck ones."""
        self._start_the_rest()  # No sensor is read once it is closed.
        before, self._readers = self._readers, {}
        for sensor in sensors:
            reader = before.pop(sensor.name) if sensor.name in before else _Reader(sensor)
            self._readers[sensor.name] = reader
            reader.take(sensor)
        for reader in before.values():
            reader.close()

    async def sample(self, wait: float, timeout: float) -> None:
        """Read each idle sensor, and wait a while. One that takes longer delivers when it is done."""
        async with self._round:
            self._timeout = timeout
            idle = [reader for reader in self._readers.values() if not reader.busy]
            for reader in idle:
                reader.skips -= 1
            await self._read_all([reader for reader in idle if reader.skips <= 0], wait)
        for name, reader in self._readers.items():
            if reader.busy and (taken := self._clock() - reader.began) >= timeout:
                self._deliver(name, _hung(timeout), taken)

    async def read_now(self, names: Collection[str]) -> None:
        """Read a few quick sensors between two samples."""
        async with self._round:
            named = (reader for name, reader in self._readers.items() if name in names)
            await self._read_all(
                [each for each in named if each.ever_present and not each.busy], _RELAY_SECONDS
            )

    async def until_idle(self) -> None:
        """Waits for a sample that is in progress."""
        async with self._round:
            pass

    async def _read_all(self, due: Sequence[_Reader], wait: float) -> None:
        for reader in due:
            reader.busy = True
        if due:
            self._awaited, self._all_in = set(due), self._loop.create_future()
            self._waiting += due
            self._start_next()
            hurry = self._loop.call_later(min(_RELAY_SECONDS, wait / 8), self._hurry)
            await asyncio.wait([self._all_in], timeout=wait)
            hurry.cancel()
            self._start_the_rest()  # The loop may have been held up for the whole wait.
        self._collect()

    def _start_next(self) -> bool:
        with self._baton:
            if not self._waiting:
                return False
            reader = self._waiting.popleft()
            reader.began = self._clock()
            reader.work.put(functools.partial(self._read, reader, reader.sensor))
            return True

    def _hurry(self) -> None:
        self._start_the_rest()
        self._collect()

    def _start_the_rest(self) -> None:
        while self._start_next():
            pass

    def _read(self, reader: _Reader, sensor: Sensor) -> None:
        """On the reader's thread."""
        outcome: Sample | Exception
        try:
            outcome = sensor.read(self._clock())
        except Exception as error:  # noqa: BLE001 - reported as the sensor's failure
            outcome = error
        self._finished.append((reader, outcome, self._clock() - reader.began))
        if not self._start_next():
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        while self._finished:
            reader, outcome, taken = self._finished.popleft()
            self._awaited.discard(reader)
            reader.busy = False
            reader.ever_present |= not isinstance(outcome, UnavailableError)
            reader.skips = 0 if reader.ever_present else _ABSENT_SAMPLES
            if self._readers.get(name := reader.sensor.name) is reader:
                # What arrives after the timeout may have been read long ago.
                self._deliver(name, outcome if taken < self._timeout else _hung(self._timeout), taken)
        if not (self._awaited or self._all_in.done()):
            self._all_in.set_result(None)


def _hung(timeout: float) -> TimeoutError:
    return TimeoutError(f"no answer within {format_duration(timeout)}")
