"""Ways in which other projects' detectors went wrong, as their users reported. The series are synthetic."""

import pytest

from latmond.core.units import GIB, MIB
from latmond.detect.latency.detector import LatencyDetector
from latmond.detect.leak.detector import LeakDetector
from tests.support.latency import feed, named, noisy, trained
from tests.support.leak import leaking, ramp, run, sawtooth


def test_repeated_timings_and_one_tick_of_jitter_are_healthy():
    """hyperfine divided by a deviation of 0, and warned of 0.6 ms among 0.5 ms."""
    verdicts = feed(LatencyDetector(), [0.0005] * 400 + [0.0006, 0.0005, 0.0005, 0.0006, 0.0005] * 50)
    assert not named(verdicts)
    assert verdicts[-1].slowdown_ratio == pytest.approx(1)


@pytest.mark.parametrize("period", [10, 45, 120])
@pytest.mark.parametrize("phase", [0, 7, 33, 90])
def test_a_sawtooth_is_no_leak_at_any_phase(period, phase):
    """A line fitted to QuestDB's client mostly showed where the window cut the cycle."""
    assert not any(leaking(run(sawtooth(period, 1000, phase), limit=8000)))


def test_a_sawtooth_whose_troughs_rise_is_a_leak():
    assert all(leaking(run(used + 0.1 * i for i, used in enumerate(sawtooth(45, 1500))))[800:])


def test_a_slow_leak_is_reported_with_a_distant_exhaustion():
    """Rocky's check demanded 20 MB, and passed a build that leaked 11 MB a day."""
    day = 24 * 120
    verdict = run(ramp(27, 11 / day, day), interval=30, limit=8000)[-1]
    assert verdict.leaking
    assert verdict.exhaustion_seconds > 365 * 86400


@pytest.mark.parametrize("load_samples", [1, 8, 20])
def test_a_start_up_step_gives_no_forecast(load_samples):
    """The Prometheus Operator's predict_linear alert fired on every new node."""
    series = [100] * 20 + ramp(100, 6000 / load_samples, load_samples) + [6100] * 800
    assert all(v.exhaustion_seconds is None and not v.leaking for v in run(series, limit=8000))


def test_a_suspend_keeps_the_baseline_and_forgets_suspicion():
    """Netdata sent ten alerts when a desktop woke up."""
    detector = trained()
    before = feed(detector, noisy([3] * 4))[-1]
    detector.gap()
    assert not detector.verdict.suspect
    assert detector.verdict.baseline_seconds == before.baseline_seconds
    assert not named(feed(detector, noisy([3] * 4 + [1] * 50)))


def test_a_suspend_is_no_leak():
    detector = LeakDetector()
    for i in range(800):
        asleep = i >= 400
        assert not detector.observe(5.0 * i + 6701 * asleep, (500 + 40 * asleep) * MIB, GIB).leaking


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("stall", [2, 1000])
def test_one_stall_changes_nothing(stall, noise):
    """Otava took single outliers for change points."""
    verdicts = feed(trained(noise=noise), noisy([stall] + [1] * 100, noise))
    assert not any(verdict.suspect for verdict in verdicts)
    assert all(verdict.slowdown_ratio < 1.1 for verdict in verdicts)
