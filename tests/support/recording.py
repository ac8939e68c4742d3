"""The engine, the recorder and a real database, on a clock that the test turns and with no thread."""

from latmond.daemon.checkpoint import Recorder
from latmond.store.writer import Keeper
from tests.support.engine import Bench


class Recording(Bench):
    """One run of the daemon. `after` is the run before it, whose clock it carries on."""

    def __init__(self, folder, after=None, boot="first", **flags):
        super().__init__(**flags)
        if after:
            self.time.now = after.time.now + 60
        self.keeper = Keeper(folder, boot, self.time)
        self.recorder = Recorder(self.engine, self.keeper, boot, self.time.clock)
        self.exchange()

    def exchange(self):
        if news := self.keeper.step():
            self.recorder.on_news(news)

    def step(self, outcome=None, times=1, **samples):
        for _ in range(times):
            self.snapshot, _ = self.recorder.note(super().step(outcome, **samples), sampled=True)
            self.exchange()
        return self.snapshot

    def stop(self):
        self.recorder.close()
        self.keeper.step(last=True)
        return self.kill()

    def kill(self):
        self.keeper.close()
        return self
