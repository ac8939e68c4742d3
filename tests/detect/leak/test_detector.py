import math
import pickle
import random
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB, KIB, MIB
from latmond.detect.leak.detector import LeakDetector
from tests.support.leak import leaking, ramp, run, sawtooth


@pytest.mark.parametrize("interval", [0.2, 5, 30])
def test_a_steady_leak_has_a_rate_and_a_time_to_exhaustion(interval):
    rng = random.Random(0)
    series = [used + rng.uniform(0, 2) for used in [500] * 300 + ramp(500, 0.5, 600)]
    verdicts = run(series, interval, limit=4000)
    assert not any(leaking(verdicts)[:300])
    assert all(leaking(verdicts)[470:])
    assert verdicts[-1].growth_bytes_per_second == pytest.approx(0.5 * MIB / interval, rel=0.05)
    assert verdicts[-1].exhaustion_seconds == pytest.approx(3200 / 0.5 * interval, rel=0.05)


@pytest.mark.parametrize("per_sample", [0.05, 0.3, 2])
@pytest.mark.parametrize("noise", [2, 20])
def test_the_rate_is_within_a_quarter_from_the_first_alarm_on(per_sample, noise):
    rng = random.Random(0)
    verdicts = run(used + rng.uniform(0, noise) for used in [500] * 300 + ramp(500, per_sample, 1500))
    rates = [verdict.growth_bytes_per_second for verdict in verdicts if verdict.leaking]
    assert len(rates) > 800
    assert rates == pytest.approx([per_sample * MIB / 5] * len(rates), rel=0.25)


def test_without_a_limit_there_is_evidence_but_no_forecast():
    verdict = run(ramp(500, 1, 168))[-1]
    assert str(verdict.evidence) == "grew by 161 MiB in 13.9 min"
    assert verdict.exhaustion_seconds is None


def test_the_peak_hits_the_limit():
    series = [used + 1000 * (i % 50 == 25) for i, used in enumerate(ramp(500, 1, 500))]
    assert run(series, interval=1, limit=4000)[-1].exhaustion_seconds == pytest.approx(2025, rel=0.02)


def test_the_trend_needs_history_and_can_be_negative():
    verdicts = run(ramp(900, -1, 300), interval=1)
    assert verdicts[10].growth_bytes_per_second is None
    assert verdicts[-1].growth_bytes_per_second == pytest.approx(-MIB)
    assert not any(leaking(verdicts))


def test_long_teeth_are_no_leak_once_one_has_been_given_back():
    assert not any(leaking(run(sawtooth(250, 2000)))[400:])


def test_a_sawtooth_near_the_limit_is_no_runaway_once_it_has_repeated():
    assert not any(leaking(run(sawtooth(60, 1000), limit=200))[170:])


def test_a_staircase_is_a_leak():
    assert all(leaking(run(500 + 20 * (i // 60) for i in range(1500)))[500:])


def test_loading_and_swapping_models_is_no_leak():
    levels = [500, 2500, 4500, 1500, 6000, 500, 3000]
    assert not any(leaking(run([level for level in levels for _ in range(130)], limit=8000)))


def test_a_cache_that_fills_ever_more_slowly_is_no_leak():
    assert not any(leaking(run(900 - 400 * math.exp(-i / 60) for i in range(1000))))


def test_a_filling_cache_clears_when_it_levels_off():
    seen = leaking(run(ramp(500, 2, 400) + [1300] * 2000))
    assert all(seen[170:430])
    assert not any(seen[800:])


@pytest.mark.parametrize("filling", [100, 720, 3000])
def test_a_cache_of_8_gib_clears_soon_after_it_levels_off(filling):
    seen = leaking(run([4000] * 300 + ramp(4000, 8192 / filling, filling) + [12192] * 4000, limit=32_000))
    assert all(seen[400 : 301 + filling])
    assert not any(seen[300 + filling + 280 :])


def test_a_leak_that_is_given_back_clears_at_once():
    seen = leaking(run([500] * 200 + ramp(500, 2, 400) + [500] * 400))
    assert seen[599]
    assert not any(seen[610:])


@pytest.mark.parametrize("phase", range(7))
def test_an_allocator_that_settles_in_a_few_steps_is_no_leak(phase):
    levels = {714: 10, 721: 14, 723: 28, 734: 14, 746: 49, 755: 35, 756: 14, 764: 300}
    assert not any(leaking(run([level for level, count in levels.items() for _ in range(count)][phase:])))


def test_a_pause_does_not_clear_a_leak():
    assert all(leaking(run(ramp(500, 1, 400) + [900] * 100 + ramp(900, 1, 300)))[170:])


@pytest.mark.parametrize("calm", [0, 3, 500])
def test_a_runaway_is_flagged_within_36_samples(calm):
    verdict = run([1000] * calm + ramp(1000, 20, 36), limit=1000 + 20 * 360)[-1]
    assert verdict.leaking
    assert verdict.exhaustion_seconds == pytest.approx(325 * 5, rel=0.02)


@pytest.mark.parametrize("minutes", [5, 15, 30])
@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_runaway_is_flagged_within_three_minutes(minutes, seed):
    rng = random.Random(seed)
    series = [1000] * (200 + seed) + ramp(1000, 8000 / (12 * minutes), 36)
    seen = leaking(run([used + rng.gauss(0, 20) for used in series], interval=5, limit=9000))
    assert not any(seen[:200])
    assert seen[-1]


@pytest.mark.parametrize("load_samples", [3, 12, 20])
def test_models_that_take_a_while_to_load_are_no_runaway(load_samples):
    series = []
    for size in (5500, 6500, 4500):
        series += [500] * 150 + ramp(500, size / load_samples, load_samples) + [500 + size] * 150
    assert not any(leaking(run(series, limit=8000)))


def test_the_same_growth_with_ample_room_is_no_runaway():
    assert not any(leaking(run(ramp(1000, 20, 100), limit=100_000)))


def test_a_runaway_after_a_model_was_unloaded_is_flagged():
    assert run([6000] * 100 + ramp(1000, 20, 36), limit=8000)[-1].leaking


def test_creep_by_a_few_pages_is_no_leak():
    assert not any(leaking(run(ramp(20, 4 * KIB / MIB / 10, 3000), limit=8000)))


@pytest.mark.parametrize("seed", range(20))
def test_an_hour_of_random_walk_is_no_leak(seed):
    rng = random.Random(seed)
    series = [2000.0]
    for _ in range(700):
        series.append(series[-1] + rng.gauss(0, 3))
    assert not any(leaking(run(series, limit=8000)))


@pytest.mark.parametrize(("at", "used"), [(math.nan, 1), (math.inf, 1), (0, 1), (1e6, math.nan), (1e6, -1)])
def test_unusable_samples_are_skipped(at, used):
    detector = LeakDetector()
    for i in range(200):
        detector.observe(i, GIB + i * MIB)
        detector.observe(at, used)
    assert detector.verdict == run(ramp(1024, 1, 200), interval=1)[-1]


def test_state_is_bounded_and_can_be_stored():
    detector = LeakDetector()
    for i in range(10_000):
        detector.observe(float(i), float(GIB + i * MIB))
    stored = pickle.dumps(detector)
    assert len(stored) < 10_000
    assert pickle.loads(stored).observe(1e4, 11 * GIB) == detector.observe(1e4, 11 * GIB)


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.integers(-3, 30), st.integers(1, 120)), max_size=5),
    st.none() | st.floats(),
)
def test_any_shape_gives_a_consistent_verdict(pieces, limit):
    for verdict in run([used for piece in pieces for used in ramp(*piece)], limit=limit):
        assert bool(verdict.evidence) == verdict.leaking
        assert not verdict.leaking or verdict.growth_bytes_per_second > 0
        assert verdict.exhaustion_seconds is None or (verdict.leaking and verdict.exhaustion_seconds >= 0)


@pytest.mark.parametrize("filling", [60, 100, 130, 720])
@pytest.mark.parametrize("limit", [None, 32_000])
def test_the_evidence_never_claims_more_than_was_gained(filling, limit):
    series = [4000] * 300 + ramp(4000, 8192 / filling, filling) + [12192] * 400
    claims = [
        (verdict.evidence.value / 2**20, used - 4000)
        for verdict, used in zip(run(series, limit=limit), series, strict=True)
        if verdict.leaking
    ]
    assert claims or not limit
    assert all(0 < claimed <= 1.005 * gained for claimed, gained in claims)


@pytest.mark.parametrize("samples", [25, 30, 32])
@pytest.mark.parametrize("noise", [0, 20])
def test_a_slow_load_that_has_ended_is_no_runaway(samples, noise):
    rng = random.Random(samples)
    series = [2000] * 200 + ramp(2000, 1000, samples) + [2000 + 1000 * samples] * 400
    assert not any(leaking(run([used + rng.gauss(0, noise) for used in series], limit=96 * 1024)))


@pytest.mark.parametrize("stair", [2, 3, 4, 8])
@pytest.mark.parametrize("calm", range(200, 204))
def test_a_runaway_in_stairs_is_flagged_within_36_samples(stair, calm):
    assert run([1000] * calm + [1000 + 50 * stair * (i // stair + 1) for i in range(36)], limit=9000)[
        -1
    ].leaking


def test_two_models_loaded_one_after_the_other_are_no_runaway():
    assert not any(leaking(run([2000] * 60 + [10_000] * 28 + [18_000] * 60, limit=40_000)))


def test_a_runaway_that_stops_clears_within_a_few_minutes():
    seen = leaking(run([1000] * 200 + ramp(1000, 50, 50) + [3500] * 60, limit=9000))
    assert (seen[249], seen[-1]) == (True, False)


def forecasts(verdicts):
    return [verdict.exhaustion_seconds is not None for verdict in verdicts]


def test_a_day_of_random_walk_is_seldom_in_alarm():
    rng = random.Random(0)
    days = [accumulate((rng.gauss(0, 3) for _ in range(17_280)), initial=2000) for _ in range(4)]
    seen = [up for day in days for up in leaking(run(day, limit=8000))]
    assert sum(seen) / len(seen) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_slow_growth_under_much_larger_noise_is_a_leak(seed):
    rng = random.Random(seed)
    assert run(used + rng.gauss(0, 20) - 250 * (rng.random() < 0.1) for used in ramp(2000, 0.1, 3000))[
        -1
    ].leaking


@pytest.mark.parametrize("growing", [*range(60, 67), 400, 1500])
@pytest.mark.parametrize(("per_sample", "noise"), [(2, 0), (20, 0), (20, 10)])
def test_a_forecast_is_withdrawn_within_24_samples_of_steady_growth_ending(growing, per_sample, noise):
    rng = random.Random(growing)
    top = 1000 + per_sample * growing
    series = [1000] * 200 + ramp(1000, per_sample, growing) + [top] * 200
    stands = forecasts(run([used + rng.gauss(0, noise) for used in series], limit=top + 2000))
    assert all(stands[200 + min(100, growing) : 201 + growing])
    assert not any(stands[224 + growing :])


def test_a_forecast_returns_when_growth_does():
    stands = forecasts(run(ramp(500, 1, 400) + [900] * 100 + ramp(900, 1, 300), limit=4000))
    assert not any(stands[424:500])
    assert all(stands[524:])


@pytest.mark.parametrize("pause", [12, 60, 360])
@pytest.mark.parametrize("step", [50, 600])
def test_growth_in_steps_has_a_forecast_that_stands_for_about_one_pause(pause, step):
    last = 200 + 19 * pause
    series = [4000] * 200 + [4000 + step * min(20, i // pause + 1) for i in range(23 * pause + 50)]
    verdicts = run(series, limit=4000 + 40 * step)
    assert all(forecasts(verdicts)[200 + 8 * pause : last + pause])
    assert verdicts[last].exhaustion_seconds == pytest.approx(20 * pause * 5, rel=0.25)
    assert not any(forecasts(verdicts)[last + pause * 3 // 2 + 24 :])


@pytest.mark.parametrize("samples", [1, 15, 32])
@pytest.mark.parametrize("between", [4, 30, 100])
@pytest.mark.parametrize("noise", [0, 20])
def test_two_slow_loads_near_the_limit_are_no_leak(samples, between, noise):
    rng = random.Random(between)
    pace = 20_000 / samples
    series = [2000] * (300 + samples) + ramp(2000, pace, samples) + [22_000] * between
    series += ramp(22_000, pace, samples) + [42_000] * 900
    assert not any(leaking(run([used + rng.gauss(0, noise) for used in series], limit=43_000)))


@pytest.mark.parametrize("samples", [40, 70])
def test_loads_of_several_minutes_with_ample_room_are_no_leak(samples):
    pace = 4000 / samples
    series = [2000] * 300 + ramp(2000, pace, samples) + [6000] * 20 + ramp(6000, pace, samples)
    assert not any(leaking(run(series + [10_000] * 900, limit=96_000)))


@pytest.mark.parametrize(
    ("per_sample", "limit"), [(0.05, None), (0.5, None), (5, None), (20, 45_000), (20, 9000)]
)
def test_the_evidence_dates_the_growth_from_its_onset(per_sample, limit):
    verdicts = run([1000] * 1000 + ramp(1000, per_sample, 380 if per_sample > 1 else 2000), limit=limit)
    alarms = [(at, verdict.evidence) for at, verdict in enumerate(verdicts) if verdict.leaking]
    (onset,) = {at - evidence.other / 5 for at, evidence in alarms}
    assert onset == pytest.approx(1000, abs=max(7, (alarms[0][0] - 1000) / 10))
    assert alarms[-1][1].value == pytest.approx(per_sample * (len(verdicts) - 1000) * MIB, rel=0.05)
