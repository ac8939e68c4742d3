"""Causes, from synthetic sensor readings through the real engine."""

import pytest

from latmond.core.units import GIB, MIB
from latmond.model.evidence import in_words
from latmond.model.probes import Failure, Reason
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample

USUAL = 0.004
AMD = (Q.DEVICE_INFO, 1, "gpu0", "Radeon", "amdgpu", "")
PAGING = (Q.SWAP_IN, Q.PAGED_IN, Q.DECOMPRESSED)
COUNTERS = (Q.PROCESS_ENGINE, Q.DEVICE_THROTTLED, Q.DEVICE_RESETS, Q.CGROUP_CPU_THROTTLED, *PAGING)
BOTH = {"decode": 3, "prefill": 3}


class Host(EngineHarness):
    """32 threads and a GPU, with settled baselines. A counter is given by its rate."""

    def __init__(self, learn=200, *, always=((Q.CPU_CORES, 32), (Q.PRESSURE_RATIO, 0, "cpu"), AMD), **flags):
        super().__init__(canary_gpu="vulkan", **flags)
        self.always = always
        self.counters, self.seen = {}, set()
        self.run(learn)

    def run(self, times, *readings, cpu=None, gpu0=None, queued=False):
        for _ in range(times):
            for quantity, rate, *labels in readings:
                if quantity in COUNTERS:
                    self.counters[quantity, *labels] = self.counters.get((quantity, *labels), 0) + 5 * rate
            gauges = [each for each in readings if each[0] not in COUNTERS]
            counters = [(quantity, total, *labels) for (quantity, *labels), total in self.counters.items()]
            self.step(memory=sample(*self.always, *gauges, *counters))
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
SPINS = ((Q.PROCESS_UNTIMED, 1, "llama-server"), (Q.PROCESS_CPU, 1, "llama-server"))
COMFY = ((Q.PROCESS_UNTIMED, 1, "ComfyUI"), (Q.PROCESS_CPU, 1.1, "ComfyUI"))
TWO_ON_ROCM = (Q.GPU_UNTIMED_PROCESSES, 2, "ROCm")


def gauges(busy, mhz, watts):
    return (
        (Q.DEVICE_BUSY, busy, "gpu0"),
        (Q.DEVICE_CLOCK, mhz * 1e6, "gpu0"),
        (Q.DEVICE_TOP_CLOCK, 2.9e9, "gpu0"),
        (Q.DEVICE_POWER, watts, "gpu0"),
    )


def mac(performance, efficiency):
    return {"always": ((Q.CPU_CORES, performance + efficiency), (Q.MEMORY_TOTAL, 16 * GIB), AMD)}


STUCK, WORKING = (TWO_ON_ROCM, *gauges(1, 2900, 12)), gauges(1, 2700, 85)
M1, M4, M4_PRO = mac(4, 4), mac(4, 6), mac(10, 4)
CASES = {
    "a server at the GPU's thermal limit": (
        (*gpu("llama-server"), HOT, *gauges(1, 2200, 80)),
        {"gpu0": BOTH},
        "busy contention llama-server",
    ),
    "a server at the CPU's thermal limit": (
        (*gpu("llama-server"), (Q.DEVICE_THROTTLED, 1, "cpu", "thermal")),
        {"cpu": BOTH},
        "busy throttling llama-server",
    ),
    "heat that takes much of the clock": (
        (*gpu("llama-server"), HOT, *gauges(1, 1000, 40)),
        {"gpu0": BOTH},
        "saturated throttling None",
    ),
    "prochot": (
        (*gpu("llama-server"), (Q.DEVICE_THROTTLED, 1, "soc", "prochot")),
        {"gpu0": BOTH},
        "saturated throttling None",
    ),
    "heat without load": ((HOT,), {"gpu0": BOTH}, "saturated throttling None"),
    "a busy, cool GPU at a low clock": (
        (*gpu("llama-server"), *gauges(1, 600, 20)),
        {"gpu0": BOTH},
        "saturated low_clock None",
    ),
    "a low clock under two ROCm models": (
        (*SPINS, TWO_ON_ROCM, *gauges(1, 600, 15)),
        {"gpu0": BOTH},
        "saturated low_clock None",
    ),
    "an idle GPU at a low clock": (gauges(0.02, 600, 4), {"gpu0": BOTH}, "saturated unknown None"),
    "an idle server that spins a core": (
        (*SPINS, ROCM, *gauges(0, 600, 4)),
        {"gpu0": BOTH},
        "saturated unknown None",
    ),
    "two idle models that spin a core each": (
        ((Q.PROCESS_UNTIMED, 2, "ollama"), (Q.PROCESS_CPU, 2, "ollama"), *STUCK),
        {"gpu0": BOTH},
        "saturated unknown None",
    ),
    "a server that works with one core": (
        (*SPINS, TWO_ON_ROCM, *WORKING),
        {"gpu0": BOTH},
        "busy contention llama-server",
    ),
    "a copy beside a stuck gauge": (
        (*STUCK, *cores("stream", 4)),
        {"cpu": {"decode": 2}},
        "saturated memory_bandwidth stream",
    ),
    "a copy beside a stuck gauge and a spinning core": (
        (*STUCK, *cores("stream", 4), *SPINS),
        {"cpu": {"decode": 2}},
        "saturated memory_bandwidth stream",
    ),
    "a game beside a stuck gauge": (
        (*gpu("game", 0.4), *STUCK),
        {"gpu0": BOTH},
        "saturated contention game",
    ),
    "a game whose power hides that the gauge is stuck": (
        (*gpu("game", 0.4), TWO_ON_ROCM, *gauges(1, 2900, 42), SPINS[0], (Q.PROCESS_CPU, 0, "llama-server")),
        {"gpu0": BOTH},
        "saturated contention game",
    ),
    "ComfyUI beside a server on Vulkan": (
        (*COMFY, ROCM, *WORKING, (Q.PROCESS_CPU, 0.05, "llama-server")),
        {"gpu0": BOTH},
        "saturated contention ComfyUI",
    ),
    "ComfyUI beside a server on ROCm": (
        (*COMFY, TWO_ON_ROCM, *WORKING, SPINS[0], (Q.PROCESS_CPU, 0.05, "llama-server")),
        {"gpu0": BOTH},
        "saturated contention ComfyUI",
    ),
    "ComfyUI alone": ((*COMFY, ROCM, *WORKING), {"gpu0": BOTH}, "saturated contention ComfyUI"),
    "a compositor and a browser that wait behind a server": (
        (*gpu("llama-server", 1), *gpu("gnome-shell", 0.4), *gpu("firefox", 0.4)),
        {"gpu0": BOTH},
        "busy contention llama-server",
    ),
    "a compositor that waits behind a server on ROCm": (
        (*gpu("kwin_wayland", 0.8), *SPINS, ROCM, *WORKING),
        {"gpu0": BOTH, "queued": True},
        "busy contention llama-server",
    ),
    "a game on a queue of its own, which no probe waits for": (
        gpu("game"),
        {"gpu0": BOTH},
        "saturated contention game",
    ),
    "a build that holds up the GPU's probe on its way": (
        cores("cc1plus", 31, 0.6),
        {"gpu0": BOTH, "cpu": BOTH, "queued": True},
        "saturated contention cc1plus",
    ),
    "a server on the CPU that holds up the GPU's probe": (
        cores("llama-server", 31, 0.6),
        {"gpu0": BOTH, "queued": True},
        "busy contention llama-server",
    ),
    "a server beside zram": (
        (*gpu("ollama"), (Q.SWAP_IN, 8 * MIB), (Q.PRESSURE_RATIO, 0.002, "memory")),
        {"gpu0": BOTH},
        "busy contention ollama",
    ),
    "LM Studio": (gpu("LM Studio"), {"gpu0": BOTH}, "busy contention LM Studio", M4),
    "Docker's server": (
        gpu("com.docker.llama-server"),
        {"gpu0": BOTH},
        "busy contention com.docker.llama-server",
        M4,
    ),
    "oMLX": (gpu("omlx"), {"gpu0": BOTH}, "busy contention omlx", M4),
    "critical pressure on a Mac": (((Q.MEMORY_PRESSURE_LEVEL, 2),), {}, "saturated memory_pressure None", M4),
    "a Mac that decompresses at the level of warning": (
        ((Q.MEMORY_PRESSURE_LEVEL, 1), (Q.DECOMPRESSED, 300 * MIB)),
        {},
        "saturated memory_pressure None",
        M4,
    ),
    "a Mac that reads a mapped model again and again": (
        ((Q.MEMORY_PRESSURE_LEVEL, 0), (Q.PAGED_IN, 900 * MIB), (Q.PROCESS_CPU, 0.5, "llama-server")),
        {},
        "saturated memory_pressure None",
        M4,
    ),
    "training that macOS charges to the compositor": (
        (*gpu("WindowServer", 0.88), *gpu("train.py", 0.08)),
        {"gpu0": BOTH},
        "saturated contention train.py",
        M4,
    ),
    "a desktop that the probes wait for": (
        ((Q.PROCESS_ENGINE, 0.2, "gnome-shell", "gpu0"),),
        {"gpu0": BOTH, "queued": True},
        "busy contention None",
    ),
    "Spotlight on an M1": (((Q.DEVICE_BUSY, 0.5, "cpu"),), {"cpu": BOTH}, "saturated contention None", M1),
    "Spotlight on an M4 Pro": (
        ((Q.DEVICE_BUSY, 4 / 14, "cpu"),),
        {"cpu": BOTH},
        "saturated contention None",
        M4_PRO,
    ),
    "ffmpeg on an M4's fast cores": (
        ((Q.DEVICE_BUSY, 0.44, "cpu"), (Q.PROCESS_CPU, 4, "ffmpeg")),
        {"cpu": BOTH},
        "saturated contention ffmpeg",
        M4,
    ),
    "an idle Mac whose canaries move apart": ((), {"cpu": {"decode": 2.5}}, "saturated unknown None", M4),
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
    readings, slowed, expected, *machine = CASES[case]
    host = Host(60, **machine[0]) if machine else Host(60)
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


def test_a_core_that_spins_does_not_keep_the_baseline_provisional():
    host = Host(learn=0)
    host.run(200, *SPINS, *STUCK)
    assert host.metrics().all("canary_baseline_provisional") == [0] * 4


def test_a_short_request_is_seen_by_the_gauge_that_is_read_at_the_probe():
    host = Host()
    server = ROCM, (Q.PROCESS_UNTIMED, 1, "ollama"), (Q.PROCESS_CPU, 0.1, "ollama")
    for _ in range(20):
        host.dispatcher.on_sensor("memory", sample(*host.always, *server, *WORKING), 0.001)
        host.run(1, *server, *gauges(0.05, 600, 4), gpu0=BOTH)
    assert host.seen == {"learning", "healthy", "busy"}


@pytest.mark.parametrize("slowed", [BOTH, {"decode": 3}])
def test_an_ordinary_desktop_is_neither_blamed_for_a_lasting_slowdown_nor_excuses_it(slowed):
    desktop = (Q.PROCESS_ENGINE, 0.2, "WindowServer", "gpu0"), (Q.PROCESS_CPU, 0.4, "WindowServer")
    summary = Host(60, **M4).run(20, *desktop, gpu0=slowed)
    assert (summary.state, summary.diagnosis.cause, summary.diagnosis.culprit) == (
        "saturated",
        "unknown",
        None,
    )


def test_the_speed_of_a_clock_that_is_held_up_never_becomes_the_usual_one():
    host = Host()
    for ratio in (0.35, 0.6):
        host.run(130, *STUCK, gpu0={"prefill": ratio})
    host.run(30)
    assert host.seen == {"learning", "healthy"}


def test_a_power_mode_has_a_baseline_of_its_own():
    host = Host(learn=0)
    for mode, ratio in [("performance", 1), ("powersave", 2)] * 2:
        host.run(60, (Q.DEVICE_POWER_MODE, 1, "cpu", mode), cpu={"decode": ratio, "prefill": ratio})
    assert host.seen == {"learning", "healthy"}


def test_no_probe_runs_in_a_dark_wake():
    host = Host(60, **M4)
    host.step(memory=sample((Q.DARK_WAKE, 1)))
    assert all(map(host.skips, host.plan))
    assert host.snapshot.summary.state == "paused"


def test_a_mac_that_loads_a_model_is_not_short_of_memory():
    host = Host(60, **M4)
    loading = (Q.MEMORY_PRESSURE_LEVEL, 0), (Q.PAGED_IN, 200 * MIB), (Q.PROCESS_CPU, 0.5, "llama-server")
    host.run(12, *loading)
    assert "saturated" not in host.seen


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
