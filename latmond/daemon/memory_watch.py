"""Samples the memory that is left from a thread of its own, and wakes the loop only while it falls fast."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable

import structlog

from latmond.core.text import describe
from latmond.engine.inputs import RoomSampled
from latmond.llm.kinds import PROGRAMS
from latmond.sensors.host.headroom import HeadroomWatch
from latmond.sensors.options import SensorOptions

log = structlog.stdlib.get_logger()


class MemoryWatch:
    def __init__(self, deliver: Callable[[RoomSampled], None], clock: Callable[[], float]) -> None:
        self._deliver, self._clock = deliver, clock
        self._loop = asyncio.get_running_loop()
        self._settings: tuple[SensorOptions, float] | None = None
        self._stopped = threading.Event()

    def use(self, options: SensorOptions, sample_interval: float) -> None:
        if sys.platform == "linux" and self._settings != (options, sample_interval):
            self.stop()
            self._settings, self._stopped = (options, sample_interval), threading.Event()
            arguments = HeadroomWatch(options, tuple(PROGRAMS), sample_interval), self._stopped
            threading.Thread(target=self._run, args=arguments, name="memory watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, watch: HeadroomWatch, stopped: threading.Event) -> None:
        failed = False
        while not stopped.is_set():
            try:
                samples = watch.read(self._clock())
            except Exception as error:  # noqa: BLE001 - the next sample may work
                if not failed:
                    log.error("a sample of the memory that is left failed", why=describe(error))
                samples, failed = (), True
            if samples and not stopped.is_set():
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._deliver, RoomSampled(samples))
            stopped.wait(watch.wait)
