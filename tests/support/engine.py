"""The engine behind the daemon's own dispatcher, on a clock that the test turns."""

from latmond.daemon.clock import Clock
from latmond.daemon.dispatch import Dispatcher, configured
from latmond.engine.inputs import Probed
from latmond.export.metrics.prometheus import encode
from latmond.model.probes import Probe
from latmond.model.readings import Reading, Sample
from latmond.settings.load import load
from latmond.settings.plan import plan_canaries, plan_llms
from tests.support.daemon import Metrics


class FakeTime:
    def __init__(self):
        self.now, self.offset = 1000.0, 1.7e9
        self.clock = Clock(self, lambda: self.now + self.offset)

    def __call__(self):
        return self.now


def probe(latency, cost=None, runtime="numpy 2.0", **fields):
    return Probe(latency, 2 * latency, cost or 3 * latency, runtime, **fields)


def sample(*readings, uses=()):
    return Sample(
        tuple(Reading(quantity, value, tuple(labels)) for quantity, value, *labels in readings), tuple(uses)
    )


class EngineHarness:
    def __init__(self, time=None, writer=None, boot=None, **flags):
        self.time = time or FakeTime()
        nothing = configured(load().settings, {}, (), ())
        self.dispatcher = Dispatcher(self.time.clock, nothing, writer, boot)
        self.engine = self.dispatcher.engine
        self.configure(**flags)

    @property
    def snapshot(self):
        return self.dispatcher.snapshot

    def configure(self, sensors=("memory", "pressure", "processes"), plan=None, **flags):
        loaded = load(
            flags={"canary.gpu": "off"}
            | {key if "." in key else key.replace("_", ".", 1): v for key, v in flags.items()}
        )
        self.plan, self.llms = plan or plan_canaries(loaded), plan_llms(loaded)
        self.dispatcher.configure(configured(loaded.settings, self.plan, self.llms, sensors), self.llms)

    def step(self, outcome=None, times=1, **samples):
        """Five seconds pass, each named sensor delivers, and every canary gives this outcome."""
        for _ in range(times):
            self.time.now += 5
            for name, delivered in samples.items():
                self.dispatcher.on_sensor(name, delivered, 0.001)
            self.dispatcher.on_sampled()
            for canary in self.plan if outcome else ():
                self.probe(canary, outcome)
        return self.snapshot

    def probe(self, canary, outcome):
        self.dispatcher.on_probe(canary, outcome, self.time.now, 1)

    def skips(self, canary):
        """Whether a probe that is due now is left out."""
        if skipped := bool(self.engine.skip_reason(canary.planned())):
            self.dispatcher.apply(Probed(canary.planned(), None))
        return skipped

    def metrics(self):
        return Metrics(encode(self.snapshot).decode())

    def states(self):
        return {view.state for view in self.snapshot.canaries}
