"""The engine, the recorder and a real database, on a clock that the test turns and with no thread."""

from latmond.daemon.checkpoint import Checkpointer
from latmond.store.writer import StoreWriter
from tests.support.engine import EngineHarness


class Recording(EngineHarness):
    """One run of the daemon. `after` is the run before it, whose clock it carries on."""

    def __init__(self, folder, after=None, boot="first", **flags):
        super().__init__(**flags)
        if after:
            self.time.now = after.time.now + 60
        self.writer = StoreWriter(folder, boot, self.time)
        self.checkpointer = Checkpointer(self.engine, self.writer, boot, self.time.clock)
        self.exchange()

    def exchange(self):
        if update := self.writer.step():
            self.checkpointer.on_update(update)

    def step(self, outcome=None, times=1, **samples):
        for _ in range(times):
            self.snapshot, _ = self.checkpointer.note(super().step(outcome, **samples), sampled=True)
            self.exchange()
        return self.snapshot

    def stop(self):
        self.checkpointer.close()
        self.writer.step(last=True)
        return self.kill()

    def kill(self):
        self.writer.close()
        return self
