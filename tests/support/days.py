"""A synthetic day of ordinary work for each of three owners, and the faults that can be planted in it."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from latmond.core.units import MIB
from latmond.model.readings import Quantity as Q
from tests.support.simulator import Load, Machine, Simulator

MINUTE, HOUR = 60, 3600
FAULT_SECONDS = 150
AFTERMATH_SECONDS = 360
"""A load that came and went leaves its alarm up for a while, in case it comes back."""


@dataclass(frozen=True)
class Owner:
    machine: Machine
    always: Load
    answer: Load
    prompt: Load
    hot: Load
    call: Load
    loading: Load
    oddity: Load
    """It lasts for a part of the day."""


def _throttled(device, **shares):
    return {(Q.DEVICE_THROTTLED, device, reason): share for reason, share in shares.items()}


def _inference(server, cores, gpu=None, **more):
    """While it writes an answer, and while it reads a long prompt."""
    work = Load({server: cores}, gpu or {server: 0.97}, **more)
    return (
        work + Load(slows=(("gpu0", 2.2, 1.6, 0.9), ("cpu", 1.8, 1.05, 1))),
        work + Load(slows=(("gpu0", 3, 3, 1), ("cpu", 1.3, 1.25, 1)), queues=(("gpu0", 4, 2, 0.4),)),
    )


_CLOCK_HELD_UP = Load(slows=(("gpu0", 1 / 1.2, 1 / 1.7, 1),))
_HEAT = Load(clock_lost=0.25, slows=(("gpu0", 1.1, 1.3, 1), ("cpu", 1.2, 1.4, 1)))
_HALO_HOT = _HEAT + Load(
    counters=_throttled("gpu0", thermal=0.6) | _throttled("cpu", thermal=0.95) | _throttled("soc", fppt=0.3)
)
_ZRAM = Load(counters={(Q.SWAP_IN,): 12 * MIB}, stalled={"memory": 0.002})


def _call(app, compositor):
    frames = Load(queues=(("gpu0", 2.5, 1.6, 0.15),), slows=(("cpu", 1.7, 1.7, 0.05),))
    return Load({app: 1.3, compositor: 0.3}, {app: 0.12, compositor: 0.15}) + frames + _CLOCK_HELD_UP


def _loading(server):
    return Load({server: 0.9}, stalled={"memory": 0.05}, slows=(("cpu", 1.3, 1, 1),))


OWNERS = {
    "a Halo on Vulkan with a desktop": Owner(
        Machine("llama-server"),
        Load({"gnome-shell": 0.03, "firefox": 0.08}, {"gnome-shell": 0.01}),
        *(
            work + Load({"firefox": 0.4}) + _ZRAM
            for work in _inference("llama-server", 0.3, charged={"gnome-shell": 0.4, "firefox": 0.35})
        ),
        _HALO_HOT,
        _call("firefox", "gnome-shell"),
        _loading("llama-server"),
        _ZRAM,
    ),
    "a Halo on ROCm with two models": Owner(
        Machine("ollama"),
        Load({"ollama": 1}, rocm={"ollama": 1}),
        *_inference("ollama", 0.8),
        _HALO_HOT,
        _call("chrome", "kwin_wayland"),
        _loading("ollama"),
        # The second model spins a core of its own, and holds the gauge and the clock at their top.
        Load({"ollama": 1}, rocm={"ollama": 1}) + _CLOCK_HELD_UP,
    ),
    "a Mac with LM Studio": Owner(
        Machine("LM Studio", threads=14, mac=True),
        Load({"WindowServer": 0.05}, {"WindowServer": 0.03}, slows=(("cpu", 2.5, 2.5, 0.03),)),
        *_inference("LM Studio", 0.6, {"LM Studio": 0.1, "WindowServer": 0.87}),
        _HEAT + Load(counters=_throttled("soc", thermal=1)),
        _call("zoom.us", "WindowServer") + Load(slows=(("cpu", 0.6, 0.6, 1),)),
        Load({"LM Studio": 0.9}, counters={(Q.PAGED_IN,): 1500 * MIB}, slows=(("cpu", 1.3, 1, 1),)),
        Load({"Safari": 0.4}, {"WindowServer": 0.2}) + _CLOCK_HELD_UP,
    ),
}


class Fault(NamedTuple):
    cause: str
    culprit: str | None
    load: Load
    needs_work: bool = False


def faults_of(owner):
    """Those that its machine can have."""
    threads, mac = owner.machine.threads, owner.machine.mac
    everything = ("gpu0", 3, 4, 1), ("cpu", 4, 4, 1)
    hogged = ("gpu0", 2.5, 2.5, 0.9), ("cpu", 1.3, 1.05, 1)
    paging = Load(counters={(Q.PAGED_IN,): 900 * MIB}, memory_level=1)
    faults = {
        # The scheduler lets a short probe through half of the time.
        "a CPU hog": Fault(
            "contention",
            "cc1plus",
            Load({"cc1plus": threads}, stalled={"cpu": 0.6}, slows=(("cpu", 3, 3, 0.5),)),
        ),
        "a GPU hog": Fault("contention", "game", Load({"game": 1.5}, {"game": 0.9}, queues=hogged)),
        "a bandwidth hog": Fault(
            "memory_bandwidth",
            "stream",
            Load({"stream": 4}, slows=(("gpu0", 2, 1.05, 1), ("cpu", 2, 1.05, 1))),
        ),
        "a clock stuck low": Fault("low_clock", None, Load(clock_lost=0.78, slows=everything[:1]), True),
        "thrashing memory": Fault("memory_pressure", None, paging if mac else Load(stalled={"memory": 0.5})),
    }
    comfy = Load({"ComfyUI": 1.1}, {"ComfyUI": 0.98}, rocm={"ComfyUI": 1}, slows=hogged)
    prochot = Load(counters=_throttled("soc", prochot=1), clock_lost=0.4, slows=everything)
    reset = Load(counters={(Q.DEVICE_RESETS, "gpu0"): 1 / FAULT_SECONDS}, slows=everything[:1])
    linux = {
        "ComfyUI on ROCm": Fault("contention", "ComfyUI", comfy),
        "prochot": Fault("throttling", None, prochot),
        "a GPU reset": Fault("device_fault", None, reset),
    }
    return faults if mac else faults | linux


class Day:
    """`hours` stretches it with more idle time and more work. `planted` says when each fault began."""

    def __init__(self, owner, seed, *, hours=24, faults=()):
        self.owner, self.seed, self.script, self.planted = OWNERS[owner], seed, [], {}
        self._random, self.end = random.Random(f"{owner} {seed}"), 0
        long = hours / 24
        parts = [self._chat, self._long_prompts, self._heat, self._call] * max(1, round(3 * long))
        parts += [self._sleep, *faults]
        self._random.shuffle(parts)
        self.end = 15 * MINUTE
        odd = self._random.randrange(len(parts) // 2), self._random.randrange(len(parts) // 2, len(parts))
        starts = []
        for part in parts:
            starts.append(self.end)
            if isinstance(part, str):
                self._plant(part)
            else:
                part(max(6 * MINUTE, 30 * MINUTE * long) * self._random.uniform(0.6, 1.4))
            self.end += max(2 * MINUTE, 60 * MINUTE * long**2) * self._random.uniform(0.5, 1.5)
        self.end = max(self.end, hours * HOUR)
        self.script += [(0, self.end, self.owner.always), (starts[odd[0]], starts[odd[1]], self.owner.oddity)]

    def run(self, harness=None):
        return Simulator(self.owner.machine, self.script, self.seed, harness).run(self.end)

    def false_alarms(self, simulator):
        """Each `saturated` that no planted fault accounts for."""
        spans = [(start, start + FAULT_SECONDS + AFTERMATH_SECONDS) for start in self.planted.values()]
        ends = [at for at, _ in simulator.verdicts[1:]] + [self.end]
        return [
            (round(at), summary.speed, summary.diagnosis)
            for (at, summary), until in zip(simulator.verdicts, ends, strict=True)
            if summary.state == "saturated" and not any(a <= at and until <= b for a, b in spans)
        ]

    def missed(self, simulator):
        """The faults that were not named, with cause and culprit, while they lasted."""

        def delay(name):
            cause, culprit, *_ = faults_of(self.owner)[name]

            def fits(summary):
                why = summary.diagnosis
                return summary.state == "saturated" and (why.cause, why.culprit) == (cause, culprit)

            return simulator.first(fits, self.planted[name])

        return [name for name in self.planted if delay(name) > FAULT_SECONDS]

    def _add(self, seconds, *loads):
        self.script += [(self.end, self.end + seconds, load) for load in loads]
        self.end += seconds

    def _chat(self, seconds):
        until, uniform = self.end + seconds, self._random.uniform
        self._add(uniform(5, 25), self.owner.loading)
        while self.end < until:
            self._add(uniform(0.2, 3), self.owner.prompt)
            self._add(self._random.choice([uniform(0.5, 4), uniform(5, 40)]), self.owner.answer)
            self._add(self._random.choice([uniform(1, 8), uniform(10, 60)]))

    def _long_prompts(self, seconds):
        until, uniform = self.end + seconds, self._random.uniform
        while self.end < until:
            self._add(uniform(30, 150), self.owner.prompt)
            self._add(uniform(10, 60), self.owner.answer)
            self._add(uniform(1, 20))

    def _heat(self, seconds):
        self._add(MINUTE, self.owner.prompt)
        self._add(seconds, self.owner.prompt, self.owner.hot)
        self._add(4, self.owner.hot)

    def _call(self, seconds):
        self._add(2 * seconds, self.owner.call)

    def _sleep(self, seconds):
        self._add(4 * seconds, Load(asleep=1))

    def _plant(self, name):
        fault = faults_of(self.owner)[name]
        if fault.needs_work:
            self._add(MINUTE, self.owner.prompt)
        self.planted[name] = self.end
        if fault.cause == "device_fault":  # The counter rises by one, and the slowness follows.
            self.script.append((self.end - FAULT_SECONDS, self.end, Load(counters=fault.load.counters)))
            fault = fault._replace(load=Load(slows=fault.load.slows))
        self._add(FAULT_SECONDS, fault.load, *([self.owner.prompt] if fault.needs_work else []))
        self._add(AFTERMATH_SECONDS)
