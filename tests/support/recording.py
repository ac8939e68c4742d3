"""The engine and a real database, on a clock that the test turns and with no thread."""

from latmond.engine.inputs import Command
from latmond.store.writer import StoreWriter
from tests.support.engine import EngineHarness, FakeTime


class Recording(EngineHarness):
    """One run of the daemon. `after` is the run before it, whose clock it carries on."""

    def __init__(self, folder, after=None, boot="first", **flags):
        time = FakeTime()
        if after:
            time.now = after.time.now + 60
        self.writer = StoreWriter(folder, boot, time)
        super().__init__(time, self.writer, boot, **flags)
        self.exchange()

    def exchange(self):
        if update := self.writer.step():
            self.dispatcher.on_store_update(update)

    def step(self, outcome=None, times=1, **samples):
        for _ in range(times):
            super().step(outcome, **samples)
            self.exchange()
        return self.snapshot

    def stop(self):
        self.dispatcher.apply(Command("stop"))
        self.writer.step(last=True)
        return self.kill()

    def kill(self):
        self.writer.close()
        return self
