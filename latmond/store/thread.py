"""The thread on which the daemon waits for the disk."""

import threading
from collections.abc import Callable

from latmond.store.writer import StoreUpdate, StoreWriter

POLL_SECONDS = 2.0


class StoreThread:
    def __init__(self, writer: StoreWriter, deliver: Callable[[StoreUpdate], None]) -> None:
        self._writer, self._deliver = writer, deliver
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            if update := self._writer.step():
                self._deliver(update)
            if not self._stopping:
                self._wake.wait(POLL_SECONDS)
        self._writer.step(last=True)
        self._writer.close()

    def wake(self) -> None:
        self._wake.set()

    def stop(self, timeout: float) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(timeout)
