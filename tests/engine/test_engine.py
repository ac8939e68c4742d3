from dataclasses import replace

import pytest

from latmond.core.units import GIB, MIB
from latmond.model.probes import Canary, Failure, Reason
from latmond.model.readings import MemoryUse, UnavailableError
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample

USUAL, SLOW = probe(0.005), probe(0.02)


@pytest.fixture
def healthy():
    harness = EngineHarness()
    harness.step(USUAL, 40)
    return harness


def memory(available):
    return sample((Q.MEMORY_TOTAL, 32 * GIB), (Q.MEMORY_AVAILABLE, available))


def test_the_first_verdict_comes_with_the_twentieth_probe():
    harness = EngineHarness()
    assert (
        harness.step(USUAL, 19).summary.speed
        == "Still learning this machine's usual speed (19 of 20 probes)."
    )
    assert (
        harness.metrics().all("canary_baseline_seconds")
        == harness.metrics().all("canary_slowdown_ratio")
        == []
    )
    assert (
        harness.step(USUAL).summary.speed
        == "This machine runs at its usual speed (the baseline is still young)."
    )
    assert harness.metrics().all("canary_baseline_seconds") == pytest.approx([0.005, 0.005])


def test_an_incident_is_one_line_a_canary_in_and_one_out(healthy, logged):
    healthy.step(SLOW, 50)
    healthy.step(USUAL, 100)
    lines = [*["canary saturated"] * 2, "alert firing", *["canary healthy"] * 2, "alert resolved"]
    assert [line["event"] for line in logged] == lines


def test_saturation_is_exported_with_its_size(healthy):
    summary = healthy.step(SLOW, 30).summary
    assert summary.finding
    assert summary.speed.startswith("This machine is slow: decode on cpu: 4.0x slower")
    metrics = healthy.metrics()
    assert metrics.one("canary_slowdown_ratio", canary="decode") == pytest.approx(4)
    assert metrics.one("saturation_signal", canary="decode", signal="slowdown") == 1
    assert sum(metrics.all("saturation_state", canary="decode")) == 1


@pytest.mark.parametrize(
    ("reading", "words"),
    [
        ((Q.PRESSURE_RATIO, 0.9, "cpu"), "wait for a CPU 90%"),
        ((Q.PROCESS_THROTTLED, 0.5, "ollama"), "holds back ollama 50%"),
    ],
)
def test_sustained_pressure_saturates_a_shielded_cpu_canary_and_no_other(reading, words):
    harness = EngineHarness(canary_gpu="mlx")
    harness.step(USUAL, 40)
    assert harness.step(USUAL, 1, pressure=sample(reading)).summary.state == "healthy"
    assert words in harness.step(USUAL, 8, pressure=sample(reading)).summary.speed
    assert harness.metrics().all("saturation_signal", signal="pressure") == [1, 1, 0, 0]
    assert harness.step(USUAL, 10, pressure=sample((reading[0], 0, reading[2]))).summary.state == "healthy"


def test_no_baseline_is_learned_under_pressure():
    harness = EngineHarness()
    harness.step(SLOW, 100, pressure=sample((Q.PRESSURE_RATIO, 0.9, "cpu")))
    assert harness.states() == {"saturated"}
    harness.step(USUAL, 60, pressure=sample((Q.PRESSURE_RATIO, 0.0, "cpu")))
    assert harness.metrics().all("canary_baseline_seconds") == pytest.approx([0.005, 0.005])


def test_a_stale_verdict_is_never_healthy(healthy):
    assert "no result for" in healthy.step(times=10).summary.speed
    assert healthy.states() == {"failing"}
    metrics = healthy.metrics()
    assert metrics.all("canary_slowdown_ratio") == metrics.all("saturation_signal") == []


def test_failures_are_counted_once_and_the_baseline_survives(healthy):
    healthy.step(Failure(Reason.CRASHED, "the worker died"))
    assert "the worker died" in healthy.step(Failure(None, "the worker died"), 3).summary.speed
    assert healthy.metrics().all("canary_failures_total", reason="crashed") == [1, 1]
    assert healthy.metrics().all("canary_runs_total") == [41, 41]
    assert healthy.step(USUAL).summary.state == "healthy"


def test_a_gap_breaks_a_run_of_slow_probes(healthy):
    for _ in range(20):
        healthy.step(SLOW, 2)
        healthy.dispatcher.on_gap()
    assert healthy.states() == {"healthy"}


def test_a_costly_canary_runs_less_often_but_slowness_never_stretches_it():
    harness = EngineHarness()
    harness.step(probe(0.03, cost=0.1), 160)
    assert harness.metrics().all("canary_interval_seconds") == pytest.approx([30, 30])
    harness.step(probe(0.3, cost=1), 40)
    assert harness.metrics().all("canary_interval_seconds") == pytest.approx([30, 30])
    assert harness.step(times=15).summary.state == "saturated", "75 s is no silence at that interval"


def test_a_cold_first_probe_does_not_stretch_the_interval():
    harness = EngineHarness()
    for cost in (3, 0.015):
        harness.step(probe(0.005, cost=cost))
        assert harness.metrics().all("canary_interval_seconds") == [5, 5]


def test_a_pause_for_memory_does_not_end_by_its_own_effect(healthy):
    states = [healthy.step(USUAL, memory=memory(left * MIB)).summary.state for left in (600, 500, 670, 800)]
    assert states == ["healthy", "paused", "paused", "healthy"]


def test_no_worker_starts_in_a_cgroup_too_small_for_it():
    tight = sample((Q.CGROUP_MEMORY_LIMIT, 200 * MIB), (Q.CGROUP_MEMORY_USED, 60 * MIB))
    assert "cgroup has only 140 MiB" in EngineHarness().step(memory=tight).summary.speed


def test_an_optional_canary_shows_only_once_it_has_found_its_device(logged):
    harness = EngineHarness()
    harness.configure(plan={Canary("decode", "mlx", "gpu0", "decode", optional=True): 5})
    lacking = Failure(Reason.UNAVAILABLE, "no GPU")
    assert harness.step(lacking, 3).canaries == ()
    assert [(line["event"], line["why"]) for line in logged] == [("canary left out", "no GPU")]
    harness.step(USUAL)
    assert harness.step(lacking).summary.state == "failing"


@pytest.mark.parametrize("wake", [False, True])
def test_a_sleeping_npu_is_left_asleep_unless_told_otherwise(wake):
    harness, npu = EngineHarness(), Canary("prefill", "onnx", "npu0", "prefill", wake=wake)
    harness.configure(plan={**harness.plan, npu: 60})
    harness.step(USUAL, 30, memory=sample((Q.DEVICE_AWAKE, 0, "npu0")))
    assert harness.skips(npu) is not wake
    summary = harness.snapshot.summary
    assert (summary.state, "prefill on npu0 is paused" in summary.speed) == ("healthy", not wake)
    harness.step(memory=sample((Q.DEVICE_AWAKE, 1, "npu0")))
    assert not harness.skips(npu)
    harness.step(USUAL)
    assert harness.states() == {"healthy"}


def test_a_thousandfold_wake_up_and_a_pinned_busy_gauge_are_no_incident(healthy):
    healthy.step(replace(USUAL, wakeup_seconds=5.0), 60, memory=sample((Q.DEVICE_BUSY, 1, "cpu")))
    assert healthy.states() == {"healthy"}
    assert healthy.metrics().one("canary_wakeup_seconds_sum", canary="decode") > 300


def test_a_sensor_that_fails_or_falls_silent_withdraws_its_series():
    harness = EngineHarness()
    for trouble in ({"memory": OSError(5, "Input/output error")}, {"memory": UnavailableError("gone")}, {}):
        harness.step(memory=memory(GIB))
        assert harness.metrics().one("memory_available_bytes") == GIB
        assert harness.step(times=7, **trouble).summary.memory == "The host's memory cannot be read."
        assert harness.metrics().one("memory_available_bytes") is None
        assert harness.metrics().one("sensor_up", sensor="memory") == 0


def test_a_sensor_with_nothing_to_read_is_no_fault():
    assert EngineHarness().step(pressure=UnavailableError("no PSI")).sensors == ()


@pytest.mark.parametrize(("room", "expected"), [(None, 20 * GIB), (5 * GIB, 5 * GIB), (90 * GIB, 20 * GIB)])
def test_a_leak_runs_into_the_nearest_limit_and_a_restart_starts_afresh(room, expected):
    harness = EngineHarness()

    def holds(size, *pids):
        use = MemoryUse("server", size, room, frozenset(pids))
        return harness.step(memory=memory(20 * GIB), processes=sample(uses=[use]))

    for count in range(300):
        snapshot = holds((100 + count) * MIB, 1, 100 + count)
    assert snapshot.summary.finding
    assert snapshot.summary.memory.startswith("Memory is leaking: server grew")
    assert harness.metrics().one("memory_growth_bytes_per_second") == pytest.approx(MIB / 5, rel=0.02)
    assert harness.metrics().one("memory_exhaustion_seconds") == pytest.approx(expected / (MIB / 5), rel=0.02)
    assert not holds(400 * MIB, 2).summary.finding
    assert harness.metrics().one("memory_exhaustion_seconds") is None
