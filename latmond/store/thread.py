"""The thread on which the daemon waits for the disk."""

import threading
from collections.abc import Callable

from latmond.store.writer import Keeper, News

POLL_SECONDS = 2.0


class KeeperThread:
    def __init__(self, keeper: Keeper, deliver: Callable[[News], None]) -> None:
        self._keeper, self._deliver = keeper, deliver
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            if news := self._keeper.step():
                self._deliver(news)
            if not self._stopping:
                self._wake.wait(POLL_SECONDS)
        self._keeper.step(last=True)
        self._keeper.close()

    def wake(self) -> None:
        self._wake.set()

    def stop(self, patience: float) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(patience)
