"""What the baseline learns, what it refuses to learn, and what it returns to. All series are synthetic."""

import json
import random

import pytest

from latmond.detect.latency.baseline import MAX_KEPT, Baseline
from latmond.detect.latency.detector import FIRST_VERDICT, LatencyDetector
from latmond.model.verdicts import Signal
from tests.support.latency import BASE, alarms, feed, named, noisy, ramp, trained


def restarted(detector):
    return LatencyDetector(Baseline.restore(json.loads(json.dumps(detector.baseline.state()))))


def after_a_fast_spell():
    detector = trained(300)
    assert feed(detector, noisy([0.5] * 200))[-1].baseline_seconds == pytest.approx(BASE / 2, rel=0.02)
    return detector


@pytest.mark.parametrize("gain", [1.3, 1.7, 2, 2.5])
@pytest.mark.parametrize("fast", [120, 2000])
@pytest.mark.parametrize("usual", [25, 300, 1200])
def test_a_fast_spell_leaves_no_alarm(usual, fast, gain):
    factors = [1] * usual + [1 / gain] * fast + [1] * 600
    verdicts = feed(LatencyDetector(), noisy(factors, 0.04, seed=usual + fast))
    assert not named(verdicts)
    assert verdicts[-1].baseline_seconds == pytest.approx(BASE, rel=0.08)


@pytest.mark.parametrize("gain", [1.3, 2.5])
@pytest.mark.parametrize("usual", [300, 1200])
@pytest.mark.parametrize("restart", [False, True])
def test_a_level_that_sank_gradually_leaves_no_alarm(usual, gain, restart):
    detector = trained(usual)
    feed(detector, noisy(ramp(1, 1 / gain, 1500) + [1 / gain] * 1000))
    detector = restarted(detector) if restart else detector
    assert not named(feed(detector, noisy([1] * 300)))
    assert feed(detector, noisy([1.5] * 10))[-1].signals


def test_a_replaced_baseline_is_returned_to_after_a_restart():
    verdicts = feed(restarted(after_a_fast_spell()), noisy([1] * 10))
    assert not named(verdicts)
    assert not verdicts[-1].provisional
    assert verdicts[-1].baseline_seconds == pytest.approx(BASE, rel=0.02)


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_a_speed_that_was_never_usual_is_an_alarm_after_a_fast_spell(factor):
    assert all(alarms(feed(after_a_fast_spell(), noisy([factor] * 300)))[6:])


def test_a_start_in_a_fast_spell_cannot_be_told_from_a_slowdown():
    assert feed(LatencyDetector(), noisy([0.5] * 200 + [1] * 300, 0.04))[-1].signals


def test_contention_at_the_full_clock_shows_only_against_the_fast_baseline():
    assert not named(feed(trained(), noisy([1.8 / 2] * 100, 0.04), explained=True))
    assert feed(after_a_fast_spell(), noisy([1.8 / 2] * 5, 0.04), explained=True)[-1].signals


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_a_slower_core_that_always_took_some_of_the_probes_is_healthy(share, seed):
    rng, detector = random.Random(seed), LatencyDetector()
    factors = [2.5 if rng.random() < share else 1 for _ in range(1500)]
    assert not named(feed(detector, noisy(factors, 0.04, seed)))
    assert feed(detector, noisy([2 * factor for factor in factors[:10]] + [5] * 10))[-1].signals


def test_a_slow_burst_in_a_short_history_widens_what_may_last():
    assert not named(feed(LatencyDetector(), noisy([1] * 10 + [1.4] + [1] * 14 + [1.3] * 300)))


def test_a_few_probes_before_a_fast_spell_are_enough_to_return_to():
    assert not named(feed(LatencyDetector(), noisy([1] * 10 + [0.5] * 200 + [1] * 300, 0.04)))


@pytest.mark.parametrize("load", ["busy", "disturbed", "explained"])
def test_no_faster_baseline_is_adopted_under_load(load):
    last = feed(trained(300), noisy([0.5] * 1200), **{load: True})[-1]
    assert last.baseline_seconds == pytest.approx(BASE, rel=0.01)


@pytest.mark.parametrize("load", ["busy", "disturbed", "explained"])
def test_no_slower_baseline_is_returned_to_until_the_load_has_gone(load):
    detector = after_a_fast_spell()
    assert all(alarms(feed(detector, noisy([1] * 200), **{load: True}))[5:])
    assert alarms(feed(detector, noisy([1] * 6))) == [True] * 4 + [False] * 2


def test_a_state_without_earlier_levels_restores():
    state = trained().baseline.state()
    del state["kept"]
    assert LatencyDetector(Baseline.restore(state)).verdict.baseline_seconds == pytest.approx(BASE, rel=0.01)


@pytest.mark.parametrize("kept", [None, [3], [[]], [[0]], [["0"] * 20], [[0] * 999], [[0] * 20] * 99])
def test_malformed_earlier_levels_are_refused(kept):
    with pytest.raises(ValueError, match="stored baseline"):
        Baseline.restore(trained(30).baseline.state() | {"kept": kept})


def test_earlier_levels_are_bounded():
    detector = LatencyDetector()
    feed(detector, noisy(0.5 ** (i // 110) for i in range(4400)))
    assert len(restarted(detector).baseline.state()["kept"]) == MAX_KEPT


@pytest.mark.parametrize("age", [FIRST_VERDICT, 35, 100])
def test_the_smallest_early_slowdown_is_nearly_always_told_on_a_noisier_device(age):
    ends = [feed(LatencyDetector(), noisy([1] * age + [1.3] * 130, 0.04, seed))[-1] for seed in range(20)]
    assert sum(alarms(ends)) >= 19


@pytest.mark.parametrize(("factor", "noise"), [(1.3, 0.02), (1.4, 0.04), (1.5, 0.01), (1.8, 0.04)])
@pytest.mark.parametrize("age", [FIRST_VERDICT, 35, 100])
def test_a_lasting_slowdown_of_a_young_baseline_is_told_and_not_learned(age, noise, factor):
    for seed in range(5):
        verdicts = feed(LatencyDetector(), noisy([1] * age + [factor] * 300 + [1] * 40, noise, seed))
        assert all(alarms(verdicts)[age + 130 : age + 300])
        assert not verdicts[-1].signals
        assert verdicts[-1].baseline_seconds == pytest.approx(BASE, rel=0.04)


@pytest.mark.parametrize("noise", [0.01, 0.04])
@pytest.mark.parametrize("good_minutes", [30, 300])
@pytest.mark.parametrize("per_minute", [1, 4, 12])
def test_a_loss_of_a_fifth_over_four_hours_is_told_and_stays_told(per_minute, good_minutes, noise):
    good, creep = [1] * good_minutes * per_minute, ramp(1, 1.2, 240 * per_minute)
    for seed in range(3):
        seen = alarms(feed(LatencyDetector(), noisy(good + creep + [1.2] * 300 + [1] * 80, noise, seed)))
        assert not any(seen[: len(good)])
        assert all(seen[len(good + creep) - 1 : -80])
        assert not seen[-1]


def test_a_gradual_end_of_a_fast_spell_is_no_creep():
    assert not named(feed(trained(1200), noisy([0.75] * 100 + ramp(0.75, 1, 300) + [1] * 300)))


@pytest.mark.parametrize("age", [FIRST_VERDICT, 100, 400])
@pytest.mark.parametrize("factor", [1.5, 2])
def test_a_slowdown_with_a_visible_cause_is_told_within_five_probes_and_held(age, factor):
    detector = trained(age, noise=0.05)
    verdicts = feed(detector, noisy([factor] * 100), explained=True)
    assert all(verdict.slow for verdict in verdicts)
    assert all(Signal.SLOWDOWN in verdict.signals for verdict in verdicts[4:])
    assert all(alarms(feed(detector, noisy([factor] * 100))))


@pytest.mark.parametrize("fast", [1, 2])
def test_contention_that_lets_probes_through_is_told_once_its_cause_is_visible(fast):
    seen = alarms(feed(trained(FIRST_VERDICT), noisy(([2] + [1] * fast) * 30), explained=True))
    assert all(seen[8 * fast + fast :])


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.15])
def test_a_load_that_never_ends_and_slows_nothing_teaches_a_baseline_and_raises_no_alarm(noise):
    verdicts = feed(LatencyDetector(), noisy([1] * 2000, noise), explained=True)
    assert verdicts[FIRST_VERDICT - 1].baseline_seconds
    assert not verdicts[-1].provisional
    assert verdicts[-1].baseline_seconds == pytest.approx(BASE, rel=0.03)
    assert not named(verdicts)


def test_a_small_slowdown_with_a_visible_cause_is_not_learned():
    last = feed(trained(FIRST_VERDICT), noisy([1.12] * 300), explained=True)[-1]
    assert last.baseline_seconds == pytest.approx(BASE, rel=0.02)
