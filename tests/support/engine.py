"""The engine on a clock that the test turns."""

from latmond.daemon.clock import Clock
from latmond.engine.engine import Engine
from latmond.export.metrics.prometheus import encode
from latmond.model.probes import Probe
from latmond.model.readings import Reading, Sample
from latmond.settings.load import load
from latmond.settings.plan import plan_canaries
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
    def __init__(self, **flags):
        self.time = FakeTime()
        self.engine = Engine(self.time.clock)
        self.configure(**flags)

    def configure(self, sensors=("memory", "pressure", "processes"), plan=None, **flags):
        loaded = load(flags={"canary.gpu": "off"} | {key.replace("_", ".", 1): v for key, v in flags.items()})
        self.plan = plan or plan_canaries(loaded)
        self.engine.configure(loaded.settings, self.plan, sensors)

    def step(self, outcome=None, times=1, **samples):
        """Five seconds pass, each named sensor delivers, and every canary gives this outcome."""
        for _ in range(times):
            self.time.now += 5
            for name, delivered in samples.items():
                self.engine.on_sensor(name, delivered, 0.001)
            self.engine.on_sampled()
            for canary in self.plan if outcome else ():
                self.engine.on_probe(canary, outcome, self.time.now, 1)
        return self.engine.snapshot()

    def metrics(self):
        return Metrics(encode(self.engine.snapshot()).decode())

    def states(self):
        return {view.state for view in self.engine.snapshot().canaries}
