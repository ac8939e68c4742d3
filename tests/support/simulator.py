"""A synthetic machine that drives the real dispatcher as the daemon does, on a clock of its own.

Counters and shares are true averages over each interval, and an AMD GPU's gauges pass a filter of 1 s.
The sizes of the slowdowns and of the noise are assumptions, since no one has measured them on these chips.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields

from latmond.core.units import GIB
from latmond.model.readings import MemoryUse
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample

SAMPLE_SECONDS = 5
USUAL = {"decode": 0.0012, "prefill": 0.003}
IDLE_MHZ, TOP_MHZ = 600, 2900
NOISE, STALLS = 0.04, 0.005


@dataclass(frozen=True)
class Load:
    """Something that goes on for a while. Loads at the same time add up."""

    cores: dict = field(default_factory=dict)
    """By process."""
    gpu: dict = field(default_factory=dict)
    """The share of the GPU that each process really uses."""
    charged: dict = field(default_factory=dict)
    """What the driver charges a process beyond that, for waiting."""
    rocm: dict = field(default_factory=dict)
    """How many processes of each name have ROCm open. They record no time, and two hold the gauge up."""
    stalled: dict = field(default_factory=dict)
    """By resource."""
    counters: dict = field(default_factory=dict)
    """The growth in a second, by quantity and labels."""
    slows: tuple = ()
    """Each is a device, the factors for decode and prefill, and the share of the probes that it hits."""
    queues: tuple = ()
    """The same, where the added time is spent waiting for the device."""
    clock_lost: float = 0
    memory_level: int = 0
    leak: float = 0
    """The bytes that the server gains in a second."""
    asleep: int = 0

    def __add__(self, other):
        def add(a, b):
            return {key: a.get(key, 0) + b.get(key, 0) for key in a | b} if isinstance(a, dict) else a + b

        return Load(*(add(getattr(self, each.name), getattr(other, each.name)) for each in fields(self)))


@dataclass(frozen=True)
class Machine:
    server: str
    threads: int = 32
    mac: bool = False
    cost: float = 0.015
    """Of a probe on the calm machine."""


class Simulator:
    """`script` is (start, end, load), in seconds from now. `verdicts` holds each change of the summary."""

    def __init__(self, machine, script=(), seed=0, harness=None):
        self.machine, self.random = machine, random.Random(seed)
        self.now = self._sampled = 0.0
        self.verdicts, self.events, self.costs = [], [], defaultdict(list)
        self._script = list(script)
        self._changes = sorted({0, math.inf, *(t for start, end, _ in script for t in (start, end))})[::-1]
        self._load, self._filtered = Load(), [0.0, IDLE_MHZ, 0.0]
        self._totals, self._since, self._known = Counter(), Counter(), {machine.server}
        self.attach(harness or EngineHarness(**self.flags(machine)))
        self.epoch = self.harness.time.clock.wall()

    @staticmethod
    def flags(machine):
        return {"canary_gpu": "mlx" if machine.mac else "vulkan", "sensors": ("host", "gpu")}

    def attach(self, harness):
        """Starts a daemon. If its clock is ahead, the machine has run on without one."""
        self._zero = getattr(self, "_zero", harness.time.now)
        self.harness = harness
        self._advance(harness.time.now - self._zero)
        self._ran = dict.fromkeys(harness.plan, -math.inf)
        self._planned = {canary: canary.planned() for canary in harness.plan}
        self._next_sample = self.now + 0.01

    def incidents(self):
        return self.harness.engine.snapshot.history.incidents[::-1]

    def first(self, fits, after=0):
        """How long after that time the summary first fits."""
        standing = [(after, summary) for at, summary in self.verdicts if at <= after][-1:]
        later = [(at, summary) for at, summary in self.verdicts if at > after]
        return next((at - after for at, summary in standing + later if fits(summary)), math.inf)

    def run(self, until):
        while True:
            interval_of = self.harness.engine.interval_of
            due = {canary: ran + interval_of(self._planned[canary]) for canary, ran in self._ran.items()}
            canary = min(due, key=due.get)
            at = max(self.now, min(due[canary], self._next_sample))
            if at >= until:
                return self
            self._advance(at)
            if self._load.asleep:
                self._sleep()
            elif self._next_sample <= self.now or not self.harness.engine.snapshot.values:
                self._sample()
            else:
                # As in the schedule, a probe that had to wait for its turn keeps its phase.
                self._ran[canary] = due[canary] if self.now - due[canary] < 1 else self.now
                self._probe(canary)

    def _sleep(self):
        while self._load.asleep:
            self._advance(self._changes[-1] + 0.001)
        self.harness.dispatcher.on_gap()
        self._ran, self._next_sample = dict.fromkeys(self._ran, -math.inf), self.now

    def _advance(self, to):
        while self._changes[-1] <= to:
            self._integrate(self._changes.pop())
            going = (load for start, end, load in self._script if start <= self.now < end)
            self._load = sum(going, Load())
            self._prepare(self._load)
        self._integrate(to)
        self.harness.time.now = self._zero + to

    def _prepare(self, load):
        """What grows, and what the gauges tend to, until the load next changes."""
        asked = sum(load.gpu.values())
        busy, stuck = min(asked, 1), sum(load.rocm.values()) > 1
        mhz = (TOP_MHZ if stuck or busy > 0.3 else IDLE_MHZ + 2000 * busy) * (1 - load.clock_lost)
        self._gauges = 1 if stuck else busy, mhz, busy * mhz / TOP_MHZ
        timed = Counter({name: share / max(asked, 1) for name, share in load.gpu.items()})
        timed.update(load.charged)
        self._rates = {
            (Q.PROCESS_ENGINE, name, "gpu0"): share for name, share in timed.items() if name not in load.rocm
        } | load.counters
        self._rates["held",] = load.leak
        squeeze = max(1, sum(load.cores.values()) / self.machine.threads)
        self._shares = {("cores", name): cores / squeeze for name, cores in load.cores.items()}
        self._shares |= {("stalled", what): share for what, share in load.stalled.items()}
        self._shares |= {("gpu", "busy"): busy, ("gpu", "mhz"): busy * mhz}

    def _integrate(self, to):
        seconds, self.now = to - self.now, to
        if seconds <= 0:
            return
        for sums, rates in ((self._totals, self._rates), (self._since, self._shares)):
            for key, rate in rates.items():
                sums[key] += rate * seconds
        kept = math.exp(-seconds)
        self._filtered = [b + (a - b) * kept for a, b in zip(self._filtered, self._gauges, strict=True)]

    def _counters(self, of_gpu):
        quantities = (Q.DEVICE_THROTTLED, Q.DEVICE_RESETS)
        return [
            (key[0], int(total + 1e-6) if key[0] is Q.DEVICE_RESETS else total, *key[1:])
            for key, total in self._totals.items()
            if isinstance(key[0], Q) and (key[0] in quantities) == of_gpu
        ]

    def _read_gpu(self):
        busy, mhz, work = self._filtered
        readings = [(Q.DEVICE_INFO, 1, "gpu0", "synthetic", "", ""), *self._counters(of_gpu=True)]
        if self.machine.mac:
            active = self._since["gpu", "busy"]
            busy, mhz = active / (self.now - self._sampled), self._since["gpu", "mhz"] / (active or 1)
        else:
            watts = (12 if busy > 0.9 else 4) + 75 * work * self.random.uniform(0.9, 1.1)
            cpu = 2.5 * min(sum(self._load.cores.values()), 24)
            readings += [(Q.DEVICE_POWER, watts, "gpu0"), (Q.DEVICE_POWER, watts + cpu + 25, "soc")]
            readings += [(Q.GPU_UNTIMED_PROCESSES, sum(self._load.rocm.values()), "ROCm")]
        readings += [(Q.DEVICE_BUSY, busy, "gpu0"), (Q.DEVICE_CLOCK, mhz * 1e6, "gpu0")]
        self.harness.dispatcher.on_sensor("gpu", sample(*readings), 0.001)

    def _sample(self):
        machine, jitter = self.machine, self.random.uniform
        self._advance(self.now + 0.01)
        shares = {key: total / (self.now - self._sampled) for key, total in self._since.items()}
        cores = {name: each * jitter(0.97, 1.03) for (what, name), each in shares.items() if what == "cores"}
        readings = [
            (Q.CPU_CORES, machine.threads),
            (Q.DEVICE_BUSY, min(1, (sum(cores.values()) + jitter(0, 0.2)) / machine.threads), "cpu"),
            (Q.MEMORY_TOTAL, 64 * GIB),
            (Q.MEMORY_AVAILABLE, 20 * GIB - self._totals["held",]),
            # At worst, a new process has no rate in the sample that finds it.
            *((Q.PROCESS_CPU, cores.get(name, 0), name) for name in sorted(self._known)),
            *((Q.PROCESS_UNTIMED, count, name, "ROCm") for name, count in self._load.rocm.items()),
            *self._counters(of_gpu=False),
        ]
        self._known = {machine.server, *self._load.cores}
        if machine.mac:
            readings.append((Q.MEMORY_PRESSURE_LEVEL, self._load.memory_level))
        else:
            readings += [
                (Q.PRESSURE_RATIO, min(1, shares.get(("stalled", what), 0) + jitter(0, 0.01)), what)
                for what in ("cpu", "memory")
            ]
        use = MemoryUse(machine.server, 30 * GIB + self._totals["held",], owners=frozenset({(1, 1.0)}))
        self.harness.dispatcher.on_sensor("host", sample(*readings, uses=[use]), 0.001)
        self._read_gpu()
        self._since.clear()
        self._sampled, self._next_sample = self.now, self._next_sample + SAMPLE_SECONDS
        self._note(self.harness.dispatcher.on_sampled())
        if exchange := getattr(self.harness, "exchange", None):
            exchange()

    def _factor(self, effects, canary):
        return math.prod(
            (decode if canary.name == "decode" else prefill) ** self.random.uniform(0.85, 1.15)
            for device, decode, prefill, share in effects
            if device == canary.device and self.random.random() < share
        )

    def _probe(self, canary):
        if self.harness.skips(canary):
            return
        on_gpu, began = canary.device != "cpu", self.harness.time.now
        if on_gpu and self.harness.engine.hides_gpu_time:
            self._read_gpu()
        stall = self.random.uniform(2, 5) if self.random.random() < STALLS else 1
        factor = self.random.lognormvariate(0, NOISE) * self._factor(self._load.slows, canary)
        latency = USUAL[canary.name] * factor * stall * self._factor(self._load.queues, canary)
        running = 0.9 * USUAL[canary.name] * factor if on_gpu and not self.machine.mac else None
        # A probe runs for a set time, so a slow one costs only its last run more.
        cost = self.machine.cost + max(0, latency - USUAL[canary.name])
        self.costs[canary.device].append((self.now, cost))
        self._advance(self.now + cost)
        outcome = probe(latency, cost, running_seconds=running)
        self._note(self.harness.dispatcher.on_probe(canary, outcome, began, 1))

    def _note(self, events):
        def gist(summary):
            why = summary.diagnosis
            return summary.state, why and (why.cause, why.culprit, why.over)

        self.events += events
        summary = self.harness.engine.snapshot.summary
        if not self.verdicts or gist(summary) != gist(self.verdicts[-1][1]):
            self.verdicts.append((self.now, summary))
