"""A laptop that is unplugged, changes its mode or sleeps; and a canary that Core ML moves."""

import pytest

from latmond.daemon.clock import GapDetector
from latmond.model.probes import Canary
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample

MAINS = sample((Q.ON_BATTERY, 0), (Q.DEVICE_POWER_MODE, 1, "soc", "automatic"))
BATTERY = sample((Q.ON_BATTERY, 1), (Q.DEVICE_POWER_MODE, 1, "soc", "automatic"))
LOW_POWER = sample((Q.ON_BATTERY, 0), (Q.DEVICE_POWER_MODE, 1, "soc", "low_power"))


@pytest.fixture
def harness():
    harness = EngineHarness()
    harness.step(probe(0.005), 200, memory=MAINS)
    return harness


@pytest.mark.parametrize("power", [BATTERY, LOW_POWER])
def test_a_change_of_power_is_no_incident_and_each_state_keeps_its_baseline(harness, power):
    harness.step(probe(0.015), 2, memory=MAINS)  # The sensor learns of it a little late.
    states = {harness.step(probe(0.015), memory=power).summary.state for _ in range(200)}
    assert states == {"learning", "healthy"}
    assert harness.metrics().all("canary_baseline_seconds") == pytest.approx([0.015] * 2)
    assert harness.step(probe(0.005), memory=MAINS).summary.state == "healthy"
    assert harness.metrics().all("canary_baseline_seconds") == pytest.approx([0.005] * 2)
    assert harness.step(probe(0.015), 10, memory=MAINS).summary.state == "saturated"


def test_a_power_sensor_that_drops_out_changes_nothing(harness):
    assert harness.step(probe(0.005), memory=OSError("crashed")).summary.state == "healthy"


def test_canaries_run_less_often_on_battery(harness):
    for power, interval in ((BATTERY, 30), (MAINS, 5)):
        harness.step(memory=power)
        assert harness.metrics().all("canary_interval_seconds") == [interval] * 2


def test_sleep_is_a_gap(harness):
    watch = GapDetector(harness.time.clock)
    harness.time.offset += 7200  # The monotonic clock stands still meanwhile.
    assert "slept" in watch.check()
    harness.dispatcher.on_gap()
    assert harness.step(probe(0.05), 2, memory=MAINS).summary.state == "healthy"
    assert harness.metrics().all("canary_baseline_seconds") == pytest.approx([0.005] * 2)


def test_a_canary_is_labelled_with_the_device_that_it_ran_on():
    harness = EngineHarness()
    harness.configure(plan=harness.plan | {Canary("tiny", "coreml", "npu0", "tiny", compute_units="ane"): 5})
    shown = [(v.canary.name, v.canary.device) for v in harness.step(probe(0.005, device="cpu"), 30).canaries]
    assert shown == [("decode", "cpu"), ("prefill", "cpu"), ("tiny", "cpu")]
    assert harness.metrics().all("canary_latency_seconds_count", device="npu0") == []
