import json
import math
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.detect.latency.baseline import Baseline
from latmond.detect.latency.classify import Outline, describe
from latmond.detect.latency.detector import FIRST_VERDICT, LatencyDetector
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.model.evidence import in_words
from latmond.model.verdicts import Signal
from tests.support.latency import BASE, alarms, feed, named, noisy, trained

DAY = 17_280  # probes, at 5 s


def test_the_first_verdict_is_provisional_and_comes_at_the_twentieth_probe():
    verdicts = feed(LatencyDetector(), noisy([1] * 200))
    assert verdicts[FIRST_VERDICT - 2].baseline_seconds is None
    assert verdicts[FIRST_VERDICT - 1].baseline_seconds == pytest.approx(BASE, rel=0.03)
    assert verdicts[FIRST_VERDICT - 1].provisional
    assert not verdicts[-1].provisional


def test_a_provisional_baseline_alarms_only_on_a_large_change():
    assert not named(feed(trained(FIRST_VERDICT), noisy([1.4] * 60)))
    assert feed(trained(FIRST_VERDICT), noisy([2] * 8))[-1].signals == {Signal.SLOWDOWN}


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.1, 0.2])
def test_noise_is_healthy(noise):
    assert not named(feed(LatencyDetector(), noisy([1] * 3000, noise)))


@pytest.mark.parametrize("learned", [200, 400, 1200])
@pytest.mark.parametrize(("factor", "within"), [(3, 5), (1.3, 12), (1.15, 120)])
def test_a_step_is_a_slowdown_and_no_trend(factor, within, learned):
    for seed in range(5):
        verdicts = feed(trained(learned, seed=100 + seed), noisy([factor] * 400, seed=seed))
        assert all(alarms(verdicts)[within - 1 :])
        assert named(verdicts) == {Signal.SLOWDOWN}
        assert verdicts[-1].slowdown_ratio == pytest.approx(factor, rel=0.04)


@pytest.mark.parametrize("learned", [100, 400])
@pytest.mark.parametrize(("factor", "alarm"), [(1.88, False), (2.2, True)])
def test_lone_stalls_are_no_alarm_if_a_sibling_hyperthread_could_cause_them(learned, factor, alarm):
    verdicts = feed(trained(learned), noisy(([1] * 6 + [factor]) * 40))
    assert any(alarms(verdicts)) == alarm


def test_a_small_step_that_passes_is_no_alarm():
    assert not named(feed(trained(), noisy([1.15] * 50 + [1] * 100)))


def test_evidence_gives_the_ratio():
    evidence = feed(trained(), [3.1 * BASE] * 10)[-1].evidence
    assert in_words(evidence) == "3.1x slower than its baseline over 10 probes"


def test_evidence_does_not_cite_a_spread_that_is_no_wider_than_usual():
    thresholds = trained().baseline.thresholds
    history = [thresholds.level] * 59 + [thresholds.level + math.log(1.2)]
    evidence = describe(history, Outline(history), 60, thresholds)
    assert list(evidence) == [Signal.VARIANCE]
    assert str(evidence[Signal.VARIANCE]) == "latency reached 1.2x its baseline in the last 60 probes"


@pytest.mark.parametrize("length", [40, 400, 4000])
def test_a_ramp_is_a_trend(length):
    assert Signal.TREND in feed(trained(), noisy(1 + i / length for i in range(length)))[-1].signals


def test_a_slow_ramp_that_levelled_off_is_no_longer_a_trend():
    verdicts = feed(trained(), noisy(min(2, 1 + i / 2000) for i in range(5000)))
    assert all(Signal.TREND in verdict.signals for verdict in verdicts[1400:2000])
    assert verdicts[-1].signals == {Signal.SLOWDOWN}


def test_a_long_step_never_becomes_a_trend():
    assert named(feed(trained(), noisy([1.5] * 3000, 0.05))) == {Signal.SLOWDOWN}


def test_scatter_around_the_same_median_is_variance():
    assert feed(trained(), noisy([0.75, 1, 1.3] * 40))[-1].signals == {Signal.VARIANCE}


def test_stalls_that_keep_coming_are_one_episode_of_spikes():
    verdicts = feed(trained(), noisy(([8] + [1] * 7) * 50))
    assert all(alarms(verdicts)[100:])
    assert named(verdicts) == {Signal.SPIKES}


def test_stalls_that_the_baseline_always_had_are_healthy():
    assert not named(feed(LatencyDetector(), noisy(([1] * 7 + [8]) * 200)))


def test_bursts_that_the_baseline_always_had_are_no_variance():
    assert not named(feed(LatencyDetector(), noisy(([1] * 24 + [2]) * 40 + [1, 1, 2] * 20 + [1] * 50)))


def test_suspect_comes_before_the_alarm():
    verdict = feed(trained(), noisy([3] * 4))[-1]
    assert verdict.suspect
    assert not verdict.signals


def test_a_lull_does_not_clear_the_alarm_but_calm_does():
    seen = alarms(feed(trained(), noisy([3] * 30 + [1] * 15 + [3] * 30 + [1] * 100)))
    assert all(seen[6:95])
    assert not any(seen[105:])


def test_a_level_too_small_to_raise_an_alarm_still_holds_one():
    assert not named(feed(trained(noise=0), [1.09 * BASE] * 200))
    assert all(alarms(feed(trained(noise=0), [3 * BASE] * 10 + [1.09 * BASE] * 200))[6:])


@pytest.mark.parametrize("seed", range(20))
def test_bimodal_load_on_a_young_baseline_raises_and_then_clears(seed):
    rng = random.Random(seed)
    detector = trained(rng.randint(20, 100), noise=0.08, seed=seed)
    load = [rng.choice([1, rng.uniform(3, 6)]) for _ in range(60)]
    assert all(alarms(feed(detector, noisy(load, 0.08, seed)))[30:])
    idle = ([1.2] * 24 + [5]) * 12
    assert not named(feed(detector, noisy(idle, 0.08, seed))[45:])


def test_an_incident_of_days_stays_an_incident_and_out_of_the_baseline():
    detector = trained()
    before = detector.verdict.baseline_seconds
    assert all(alarms(feed(detector, noisy([1.5] * 2 * DAY)))[10:])
    after = feed(detector, noisy([1] * 200))[-1]
    assert not after.signals
    assert after.baseline_seconds == pytest.approx(before, rel=0.005)


def test_creep_of_one_percent_a_day_adds_up_to_one_incident():
    detector = LatencyDetector()
    seen = [bool(detector.observe(s).signals) for s in noisy(1.01 ** (i / DAY) for i in range(11 * DAY))]
    first = seen.index(True)
    assert 8 * DAY < first < 10 * DAY
    assert all(seen[first:])
    assert detector.verdict.signals == {Signal.SLOWDOWN, Signal.TREND}


def test_faster_is_never_an_alarm():
    assert not named(feed(trained(), noisy([0.3] * 50 + [1] * 100 + [0.7] * 1500)))


@pytest.mark.parametrize("incident", [[3] * 30, [3] * 2000, [1, 4, 5] * 20])
def test_a_start_during_an_incident_corrects_itself(incident):
    detector = LatencyDetector()
    calm = feed(detector, noisy(incident + [1] * 200))[-1]
    assert not calm.signals
    assert calm.baseline_seconds == pytest.approx(BASE, rel=0.03)
    assert feed(detector, noisy([3] * 15), explained=True)[-1].signals


@pytest.mark.parametrize(("length", "calm"), [(300, 500), (2000, 1200)])
def test_a_start_during_a_mild_incident_corrects_itself(length, calm):
    detector = LatencyDetector()
    assert not named(feed(detector, noisy([1.3] * length + [1] * calm)))
    assert detector.verdict.baseline_seconds == pytest.approx(BASE, rel=0.01)
    assert feed(detector, noisy([1.3] * 12), explained=True)[-1].signals


def test_a_passing_faster_mode_does_not_make_the_usual_speed_an_incident():
    assert not named(feed(trained(1200), noisy([0.78] * 400 + [1] * 400)))


def test_a_baseline_learned_under_expected_work_is_provisional_and_gives_way():
    detector = LatencyDetector()
    loaded = feed(detector, noisy([3] * 1200), busy=True)[-1]
    assert loaded.provisional
    assert loaded.baseline_seconds == pytest.approx(3 * BASE, rel=0.01)
    calm = feed(detector, noisy([1] * 200))
    assert not named(calm)
    assert not calm[-1].provisional
    assert calm[-1].baseline_seconds == pytest.approx(BASE, rel=0.01)


@pytest.mark.parametrize("factor", [0.5, 1.08])
def test_expected_work_never_moves_a_calm_baseline(factor):
    detector = trained()
    after = feed(detector, noisy([factor] * 1200), busy=True)[-1]
    assert not after.provisional
    assert after.baseline_seconds == pytest.approx(BASE, rel=0.005)


@pytest.mark.parametrize("busy", [False, True])
def test_a_stored_baseline_judges_as_before(busy):
    detector = LatencyDetector()
    before = feed(detector, noisy([1] * 1200), busy=busy)[-1]
    again = LatencyDetector(Baseline.restore(json.loads(json.dumps(detector.baseline.state()))))
    assert again.verdict.provisional == busy
    assert again.verdict.baseline_seconds == pytest.approx(before.baseline_seconds, rel=0.002)
    assert feed(again, noisy([4] * 5))[-1].signals == {Signal.SLOWDOWN}


def test_disturbed_samples_are_judged():
    assert feed(trained(), noisy([3] * 10), disturbed=True)[-1].signals


def test_disturbed_samples_and_the_few_before_are_never_learned():
    detector = LatencyDetector()
    for _ in range(30):
        feed(detector, [BASE] + [1.3 * BASE] * 5)
        feed(detector, [1.3 * BASE] * 10, disturbed=True)
    assert detector.verdict.baseline_seconds == pytest.approx(BASE)


def test_a_gap_does_not_end_an_alarm():
    detector = trained()
    feed(detector, noisy([3] * 20))
    detector.gap()
    assert detector.verdict.signals
    seen = alarms(feed(detector, noisy([3] * 5 + [1] * 30)))
    assert all(seen[:25])
    assert not seen[-1]


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 0.0, -1.0])
def test_unusable_samples_are_skipped(bad):
    samples = noisy([1] * 30 + [3] * 10)
    mixed = [value for sample in samples for value in (sample, bad)]
    assert feed(LatencyDetector(), mixed)[1::2] == feed(LatencyDetector(), samples)


def test_state_is_bounded_and_can_be_stored():
    detector = trained(5000)
    feed(detector, noisy([3] * 2000))
    stored = pickle.dumps(detector)
    assert len(stored) < 60_000
    samples = noisy([3] * 20 + [1] * 40)
    assert feed(pickle.loads(stored), samples) == feed(detector, samples)


stretches = st.lists(st.tuples(st.sampled_from([0.5, 1, 1.3, 3]), st.integers(1, 80)), max_size=5)


@given(stretches, st.sampled_from([1e-6, 1e3, 1e9]))
def test_a_change_of_unit_changes_no_verdict(parts, unit):
    samples = noisy([1] * 180 + [factor for factor, count in parts for _ in range(count)])
    plain, scaled = feed(LatencyDetector(), samples), feed(LatencyDetector(), [s * unit for s in samples])
    assert [(v.signals, v.suspect) for v in plain] == [(v.signals, v.suspect) for v in scaled]


@given(st.lists(st.tuples(st.none() | st.floats(), st.integers(1, 30), st.booleans()), max_size=12))
def test_any_input_gives_a_consistent_verdict(events):
    detector = trained(FIRST_VERDICT)
    for value, count, disturbed in events:
        if value is None:
            detector.gap()
        else:
            feed(detector, [value] * count, disturbed=disturbed)
        verdict = detector.verdict
        assert len(verdict.evidence) == len(verdict.signals)
        assert verdict.suspect or not verdict.signals
        assert 0 < verdict.slowdown_ratio < math.inf


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("age", [50, 100, 140])
def test_a_young_baseline_of_a_steady_device_catches_a_small_step(age, seed):
    seen = alarms(feed(LatencyDetector(), noisy([1] * age + [1.3] * 200, seed=seed)))
    assert not any(seen[:age])
    assert all(seen[age + 11 :])


def test_a_young_baseline_of_a_restless_device_keeps_its_wide_threshold():
    assert not named(feed(trained(60, noise=0.06), noisy([1.3] * 40, noise=0.06)))


@pytest.mark.parametrize("length", [7, 10, 100])
def test_a_short_dense_incident_clears_as_soon_as_a_long_one(length):
    found = alarms(feed(trained(), noisy([4] * length + [1] * 30)))
    assert (found[length], found[-1]) == (True, False)


@pytest.mark.parametrize("seed", range(20))
def test_contention_that_slows_under_half_of_the_probes_is_caught(seed):
    rng = random.Random(seed)
    factors = [1.35 if rng.random() < 0.45 else 1 for _ in range(60)]
    assert any(alarms(feed(trained(), noisy(factors, seed=seed))))


def test_an_alarm_clears_on_a_device_whose_probes_are_often_slow():
    usual, detector = [1] * 5 + [1.6], LatencyDetector()
    seen = alarms(feed(detector, noisy(usual * 100 + [4] * 50 + usual * 20)))
    assert (seen[599], seen[649], seen[-1]) == (False, True, False)


def test_a_device_that_always_stalled_now_and_then_alarms_when_it_stalls_far_more():
    seen = alarms(feed(LatencyDetector(), noisy(([1] * 29 + [8]) * 20 + [1, 1, 1, 1, 8] * 20)))
    assert (any(seen[:600]), seen[-1]) == (False, True)


def test_one_stall_during_a_slowdown_is_not_named_spikes():
    assert named(feed(trained(), noisy([2] * 50 + [20] + [2] * 50))) == {Signal.SLOWDOWN}


def test_a_slow_first_probe_does_not_hide_an_early_slowdown():
    assert feed(LatencyDetector(), noisy([8] + [1] * 24 + [2] * 10))[-1].signals


@pytest.mark.parametrize("explained", [False, True])
@pytest.mark.parametrize(
    "slow", [[3] * 30, [1.15] * 120, [8, 1, 1, 1] * 20 + [8], [1.3, 0.75, 1] * 30 + [1.3]]
)
def test_age_counts_from_the_first_slow_probe_and_calm_from_the_last(slow, explained):
    verdicts = feed(trained(noise=0.01), noisy(slow + [1] * 10, 0.01), explained=explained)
    assert all(verdict.age == (at if verdict.signals else 0) for at, verdict in enumerate(verdicts, 1))
    assert [verdict.calm for verdict in verdicts[-11:]] == list(range(11))


def test_one_slow_probe_restarts_the_count_of_calm_ones():
    verdicts = feed(trained(), noisy([3] * 10 + [1, 1, 1, 3, 1]))
    assert [verdict.calm for verdict in verdicts[-5:]] == [1, 2, 3, 0, 1]


def test_a_missed_objective_has_an_age_and_a_calm_too():
    detector = trained(noise=0)
    detector.options = LatencyOptions(objective_seconds=1.03 * BASE)
    last = feed(detector, [1.05 * BASE] * 10 + [BASE] * 3)[-1]
    assert (last.age, last.calm) == (13, 3)


def test_a_dismissed_alarm_stays_cleared_until_the_next_slowdown():
    detector = trained()
    feed(detector, noisy([1, 3, 3] * 30 + [1] * 5))
    detector.dismiss()
    verdict = detector.verdict
    assert (verdict.signals, verdict.suspect, verdict.age, verdict.calm) == (frozenset(), False, 0, 0)
    assert not named(feed(detector, noisy([1] * 100)))
    assert feed(detector, noisy([3] * 6))[-1].age == 6


def test_dismissing_without_an_alarm_keeps_the_mounting_evidence():
    detector = trained()
    feed(detector, noisy([3] * 4))
    detector.dismiss()
    assert detector.observe(3 * BASE).signals
