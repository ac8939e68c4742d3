"""A laptop that is unplugged, changes its mode or sleeps; and a canary that Core ML moves."""

import pytest

from latmond.daemon.clock import ClockWatch
from latmond.model.probes import Canary
from latmond.model.readings import Quantity as Q
from tests.support.engine import Bench, probe, sample

MAINS = sample((Q.ON_BATTERY, 0), (Q.DEVICE_POWER_MODE, 1, "soc", "automatic"))
BATTERY = sample((Q.ON_BATTERY, 1), (Q.DEVICE_POWER_MODE, 1, "soc", "automatic"))
LOW_POWER = sample((Q.ON_BATTERY, 0), (Q.DEVICE_POWER_MODE, 1, "soc", "low_power"))


@pytest.fixture
def bench():
    bench = Bench()
    bench.step(probe(0.005), 200, memory=MAINS)
    return bench


@pytest.mark.parametrize("power", [BATTERY, LOW_POWER])
def test_a_change_of_power_is_no_incident_and_each_state_keeps_its_baseline(bench, power):
    bench.step(probe(0.015), 2, memory=MAINS)  # The sensor learns of it a little late.
    states = {bench.step(probe(0.015), memory=power).summary.state for _ in range(200)}
    assert states == {"learning", "healthy"}
    assert bench.metrics().all("canary_baseline_seconds") == pytest.approx([0.015] * 2)
    assert bench.step(probe(0.005), memory=MAINS).summary.state == "healthy"
    assert bench.metrics().all("canary_baseline_seconds") == pytest.approx([0.005] * 2)
    assert bench.step(probe(0.015), 10, memory=MAINS).summary.state == "saturated"


def test_a_power_sensor_that_drops_out_changes_nothing(bench):
    assert bench.step(probe(0.005), memory=OSError("crashed")).summary.state == "healthy"


def test_canaries_run_less_often_on_battery(bench):
    for power, interval in ((BATTERY, 30), (MAINS, 5)):
        bench.step(memory=power)
        assert bench.metrics().all("canary_interval_seconds") == [interval] * 2


def test_sleep_is_a_gap(bench):
    watch = ClockWatch(bench.time.clock)
    bench.time.offset += 7200  # The monotonic clock stands still meanwhile.
    assert "slept" in watch.check()
    bench.engine.gap()
    assert bench.step(probe(0.05), 2, memory=MAINS).summary.state == "healthy"
    assert bench.metrics().all("canary_baseline_seconds") == pytest.approx([0.005] * 2)


def test_a_canary_is_labelled_with_the_device_that_it_ran_on():
    bench = Bench()
    bench.configure(plan=bench.plan | {Canary("tiny", "coreml", "npu0", "tiny", compute_units="ane"): 5})
    shown = [(v.canary.name, v.canary.device) for v in bench.step(probe(0.005, device="cpu"), 30).canaries]
    assert shown == [("decode", "cpu"), ("prefill", "cpu"), ("tiny", "cpu")]
    assert bench.metrics().all("canary_latency_seconds_count", device="npu0") == []
