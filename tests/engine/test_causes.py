"""Causes, from synthetic sensor readings through the real engine."""

import pytest

from latmond.core.units import MIB
from latmond.model.evidence import in_words
from latmond.model.probes import Failure, Reason
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample

USUAL = 0.004
AMD = (Q.DEVICE_INFO, 1, "gpu0", "Radeon", "amdgpu", "")
COUNTERS = (Q.PROCESS_ENGINE, Q.DEVICE_THROTTLED, Q.DEVICE_RESETS, Q.SWAP_IN, Q.CGROUP_CPU_THROTTLED)
BOTH = {"decode": 3, "prefill": 3}


class Host(EngineHarness):
    """32 threads and a GPU, with settled baselines. A counter is given by its rate."""

    def __init__(self, learn=200, **flags):
        super().__init__(canary_gpu="vulkan", **flags)
        self.counters, self.seen = {}, set()
        self.run(learn)

    def run(self, times, *readings, cpu=None, gpu0=None, queued=False):
        for _ in range(times):
            for quantity, rate, *labels in readings:
                if quantity in COUNTERS:
                    self.counters[quantity, *labels] = self.counters.get((quantity, *labels), 0) + 5 * rate
            gauges = [each for each in readings if each[0] not in COUNTERS]
            counters = [(quantity, total, *labels) for (quantity, *labels), total in self.counters.items()]
            self.step(memory=sample((Q.CPU_CORES, 32), (Q.PRESSURE_RATIO, 0, "cpu"), AMD, *gauges, *counters))
            for canary in self.plan:
                latency = USUAL * ({"cpu": cpu, "gpu0": gpu0}[canary.device] or {}).get(canary.name, 1)
                running = None if canary.device == "cpu" else (USUAL if queued else latency) - 0.001
                self.probe(canary, probe(latency, running_seconds=running))
            self.seen.add(self.snapshot.summary.state)
        return self.snapshot.summary


def gpu(name, share=0.9):
    return (Q.PROCESS_ENGINE, share, name, "gpu0"), (Q.DEVICE_BUSY, 0.95, "gpu0")


def cores(name, count, stalled=0.0):
    return (
        (Q.PROCESS_CPU, count, name),
        (Q.DEVICE_BUSY, count / 32, "cpu"),
        (Q.PRESSURE_RATIO, stalled, "cpu"),
    )


AT_POWER_LIMIT = (Q.DEVICE_THROTTLED, 1, "soc", "spl")
HOT = (Q.DEVICE_THROTTLED, 1, "gpu0", "thermal")
BYSTANDER = gpu("firefox", 0.12)
HIDDEN = (Q.GPU_UNTIMED_PROCESSES, 40, "unreadable")
ROCM = (Q.GPU_UNTIMED_PROCESSES, 1, "ROCm")
UNSEEN = ((Q.DEVICE_BUSY, 1, "cpu"), (Q.PRESSURE_RATIO, 0.6, "cpu"))
CASES = {
    "short-lived processes beside a server": (
        (*UNSEEN, (Q.PROCESS_CPU, 0.3, "ollama")),
        {"cpu": BOTH},
        "saturated contention None",
    ),
    "short-lived processes beside a browser": (
        (*UNSEEN, (Q.PROCESS_CPU, 0.5, "firefox")),
        {},
        "saturated contention None",
    ),
    "a server beside latmond's own work": (
        (*UNSEEN, (Q.PROCESS_CPU, 16, "ollama"), (Q.PROCESS_CPU, 15, "latmond_worker.py")),
        {"cpu": BOTH},
        "busy contention ollama",
    ),
    "a bus that ROCm may fill": (
        (*cores("firefox", 0.4), ROCM),
        {"gpu0": {"decode": 3}},
        "saturated memory_bandwidth None",
    ),
    "power that another user may take": (
        (*cores("firefox", 0.4), HIDDEN, (Q.DEVICE_BUSY, 0.25, "gpu0"), AT_POWER_LIMIT),
        {"cpu": BOTH},
        "saturated throttling None",
    ),
    "a copy beside a GPU too idle to hide anything": (
        (*cores("stream", 2), HIDDEN, (Q.DEVICE_BUSY, 0.02, "gpu0")),
        {"gpu0": {"decode": 2}},
        "saturated memory_bandwidth stream",
    ),
    "a build": (cores("cc1plus", 31, 0.6), {"cpu": BOTH}, "saturated contention cc1plus"),
    "a build that the canary is shielded from": (
        cores("cc1plus", 31, 0.6),
        {},
        "saturated contention cc1plus",
    ),
    "threads that share cores": (cores("ffmpeg", 20), {"cpu": BOTH}, "saturated contention ffmpeg"),
    "a server on the CPU": (cores("llama-server", 31, 0.6), {"cpu": BOTH}, "busy contention llama-server"),
    "a server and a build": (
        (*cores("llama-server", 20, 0.6), (Q.PROCESS_CPU, 11, "cc1plus")),
        {"cpu": BOTH},
        "saturated contention cc1plus",
    ),
    "a game": (gpu("game"), {"gpu0": BOTH, "queued": True}, "saturated contention game"),
    "a server on the GPU, at the power limit, beside a browser": (
        (*gpu("ollama"), AT_POWER_LIMIT, *cores("firefox", 0.8)),
        {"gpu0": BOTH, "cpu": {"decode": 3, "prefill": 2.5}},
        "busy throttling ollama",
    ),
    "a build that takes the power": (
        (*cores("cc1plus", 14), AT_POWER_LIMIT),
        {"gpu0": BOTH},
        "saturated throttling cc1plus",
    ),
    "a low power limit": ((AT_POWER_LIMIT,), {"gpu0": BOTH}, "saturated throttling None"),
    "a copy that fills the bus": (
        cores("stream", 8),
        {"gpu0": {"decode": 2}},
        "saturated memory_bandwidth stream",
    ),
    "a server that fills the bus": (gpu("ollama"), {"cpu": {"decode": 2}}, "busy memory_bandwidth ollama"),
    "a server under a quota": (
        (*cores("ollama", 2), (Q.PROCESS_THROTTLED, 0.6, "ollama"), (Q.PROCESS_THROTTLED, 0.6, "bash")),
        {},
        "saturated throttling ollama",
    ),
    "latmond under a quota": (
        ((Q.CGROUP_CPU_THROTTLED, 0.4),),
        {"cpu": BOTH},
        "saturated throttling latmond",
    ),
    "a server that swaps": (
        (*gpu("ollama"), (Q.SWAP_IN, 50 * MIB)),
        {"gpu0": BOTH},
        "saturated memory_pressure None",
    ),
    "a mapped model that thrashes": (
        ((Q.PRESSURE_RATIO, 0.5, "memory"),),
        {},
        "saturated memory_pressure None",
    ),
    "a Mac short of memory": (
        ((Q.MEMORY_PRESSURE_LEVEL, 2),),
        {"gpu0": BOTH},
        "saturated memory_pressure None",
    ),
    "resets": (((Q.DEVICE_RESETS, 0.2, "gpu0"),), {"gpu0": BOTH}, "saturated device_fault None"),
    "resets beside expected work": (
        ((Q.DEVICE_RESETS, 0.2, "gpu0"), *gpu("llama-server")),
        {"gpu0": BOTH},
        "busy contention llama-server",
    ),
    "another user's work": ((*BYSTANDER, HIDDEN), {"gpu0": BOTH}, "saturated contention None"),
    "ROCm's work": ((*BYSTANDER, ROCM), {"gpu0": BOTH}, "saturated contention None"),
    "a server on ROCm": ((*BYSTANDER, ROCM, *cores("ollama", 1)), {"gpu0": BOTH}, "busy contention ollama"),
    "a server that macOS charges to the compositor": (
        (*gpu("WindowServer", 0.88), *gpu("mlx_lm.server", 0.08)),
        {"gpu0": BOTH},
        "busy contention mlx_lm.server",
    ),
    "latmond's own worker": (gpu("latmond_worker.py"), {"gpu0": BOTH}, "saturated unknown None"),
    "an idle server": (cores("ollama", 0), {"gpu0": BOTH}, "saturated unknown None"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_cause_is_named_and_stands_until_the_alarm_clears(case):
    readings, slowed, expected = CASES[case]
    host = Host()
    host.seen.clear()
    summary = host.run(20, *readings, **slowed)
    found = summary.diagnosis
    assert f"{summary.state} {found.cause} {found.culprit}" == expected
    assert found.evidence
    assert found.advice.endswith(".")
    assert sum(host.metrics().all("saturation_cause", cause=found.cause)) >= 1
    while after := host.run(1).diagnosis:
        assert (after.cause, after.culprit) == (found.cause, found.culprit)
    assert host.seen == {"healthy", summary.state}


@pytest.mark.parametrize(("reading", "words"), [(HIDDEN, "40 processes cannot be read"), (ROCM, "ROCm")])
def test_a_blind_spot_is_admitted(reading, words):
    evidence = in_words(Host().run(20, *BYSTANDER, reading, gpu0=BOTH).diagnosis.evidence)
    assert words in evidence
    assert "firefox" not in evidence


def test_a_bystander_gives_way_to_the_blind_spot():
    found = Host().run(20, *cores("firefox", 0.4), ROCM, gpu0={"decode": 3}).diagnosis
    assert "ROCm" in str(found.evidence[-1])
    assert "firefox" not in in_words(found.evidence) + found.advice


def test_a_server_that_is_found_after_the_alarm_ends_it_at_once():
    host = Host()
    assert "short-lived" in host.run(12, *UNSEEN, cpu=BOTH).diagnosis.advice
    assert host.run(1, *cores("llama-server", 31, 0.7), cpu=BOTH).state == "busy"


def test_bursts_of_expected_work_are_never_an_incident():
    host = Host()
    for _ in range(30):
        host.run(2, *gpu("ollama"), gpu0={"decode": 5, "prefill": 5}, queued=True)
        host.run(5)
    assert host.seen == {"learning", "healthy", "busy"}


def test_a_server_that_is_found_late_is_still_no_incident():
    host = Host()
    host.run(1, *UNSEEN, (Q.PROCESS_CPU, 0.5, "firefox"), cpu=BOTH)
    host.run(20, *cores("llama-server", 31, 0.7), cpu=BOTH)
    assert "saturated" not in host.seen


def test_another_culprit_turns_busy_into_saturated():
    host, server = Host(), cores("llama-server", 16, 0.6)
    assert host.run(100, *server, cpu=BOTH).state == "busy"
    assert host.run(8, *server, (Q.PROCESS_CPU, 15, "stress-ng"), cpu=BOTH).diagnosis.culprit == "stress-ng"
    assert host.metrics().one("saturation_culprit", canary="decode", process="stress-ng") == 1
    assert host.metrics().one("host_state", state="saturated") == 1


def test_the_owner_can_name_expected_work():
    assert Host(processes_expected="train*").run(20, *gpu("train.py"), gpu0=BOTH).state == "busy"


def test_slowness_after_a_wrong_answer_is_a_device_fault():
    host = Host()
    host.probe([*host.plan][-1], Failure(Reason.WRONG_OUTPUT, "off"))
    assert host.run(20, gpu0=BOTH).diagnosis.cause == "device_fault"


def test_a_missed_objective_is_saturation_even_under_expected_work():
    host = Host(detect_objectives="gpu0/decode=20ms")
    assert host.run(30, *gpu("ollama"), gpu0=BOTH).state == "busy"
    assert host.run(30, *gpu("ollama"), gpu0={"decode": 8}).state == "saturated"


def test_a_baseline_learned_under_expected_work_stays_provisional():
    host = Host(learn=0)
    host.run(400, *gpu("ollama"), gpu0=BOTH)
    assert host.metrics().all("canary_baseline_provisional", device="gpu0") == [1, 1]
    host.run(200)
    assert host.metrics().all("canary_baseline_provisional", device="gpu0") == [0, 0]
    assert host.metrics().all("canary_baseline_seconds", device="gpu0") == pytest.approx([USUAL] * 2)
    assert "saturated" not in host.seen


@pytest.mark.parametrize(("working", "state"), [(0.4, "busy"), (0, "saturated")])
def test_a_gpu_without_a_sensor_is_busy_while_a_server_works(working, state):
    harness = EngineHarness(canary_cpu="off", canary_gpu="vulkan")
    harness.step(probe(USUAL, running_seconds=USUAL - 0.001), 200)
    queued, readings = (
        probe(3 * USUAL, running_seconds=USUAL - 0.001),
        sample((Q.PROCESS_CPU, working, "ollama")),
    )
    assert harness.step(queued, 20, processes=readings).summary.state == state
