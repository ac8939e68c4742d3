import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.detect.latency.detector import LatencyDetector
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.model.evidence import in_words
from latmond.model.verdicts import Signal
from tests.support.latency import BASE, alarms, feed, named, noisy, trained


def told(detector, **options):
    detector.options = LatencyOptions(**options)
    return detector


@pytest.mark.parametrize("sensitivity", [0.25, 0.5, 1, 2, 4])
def test_sensitivity_divides_the_change_that_counts(sensitivity):
    def after(change, count):
        detector = told(trained(noise=0.002), sensitivity=sensitivity)
        return feed(detector, noisy([1 + change / sensitivity] * count, 0.002))

    assert after(0.3, 12)[-1].signals == {Signal.SLOWDOWN}
    assert after(0.15, 120)[-1].signals == {Signal.SLOWDOWN}
    assert not named(after(0.07, 300))


def test_twice_the_sensitivity_still_finds_noise_healthy():
    assert not named(feed(told(LatencyDetector(), sensitivity=2), noisy([1] * 3000)))


def test_an_objective_needs_no_baseline():
    verdicts = feed(told(LatencyDetector(), objective_seconds=BASE / 2), noisy([1] * 8))
    assert alarms(verdicts) == [False] * 7 + [True]
    assert verdicts[-1].baseline_seconds is None
    assert verdicts[-1].objective_missed
    assert in_words(verdicts[-1].evidence) == "8 of the last 8 probes missed the objective of 5 ms"


def test_an_objective_that_was_never_kept_stays_missed_while_a_baseline_is_learned():
    last = feed(told(LatencyDetector(), objective_seconds=BASE / 2), noisy([1] * 300))[-1]
    assert last.objective_missed
    assert last.baseline_seconds == pytest.approx(BASE, rel=0.01)


def test_a_missed_objective_is_not_learned_and_clears():
    detector = told(trained(noise=0), objective_seconds=1.03 * BASE)
    assert all(alarms(feed(detector, [1.05 * BASE] * 1000))[7:])
    assert detector.verdict.baseline_seconds == pytest.approx(BASE)
    assert alarms(feed(detector, [BASE] * 22)) == [True] * 21 + [False]


def test_lone_stalls_do_not_miss_an_objective():
    assert not named(feed(told(trained(), objective_seconds=2 * BASE), noisy(([9] + [1] * 30) * 10)))


def test_a_slowdown_and_its_objective_share_one_phrase():
    last = feed(told(trained(noise=0), objective_seconds=2 * BASE), [3 * BASE] * 30)[-1]
    assert in_words(last.evidence) == (
        "3.0x slower than its baseline over 30 probes, "
        "and 24 of the last 24 probes missed the objective of 20 ms"
    )


def test_a_gap_keeps_a_missed_objective_and_a_change_of_settings_ends_it():
    detector = told(LatencyDetector(), objective_seconds=BASE / 2)
    feed(detector, noisy([1] * 30))
    detector.gap()
    assert detector.observe(BASE).objective_missed
    assert not told(detector).observe(BASE).signals


@pytest.mark.parametrize(
    ("rule", "factors", "value", "signal"),
    [
        ("max_cv", [0.95, 1.05] * 15, 0.05, Signal.VARIANCE),
        ("max_slope", [0.96 + 0.08 * i / 29 for i in range(30)], 0.08, Signal.TREND),
        ("max_spike", [1] * 29 + [31], 15.5, Signal.SPIKES),
    ],
)
def test_a_textbook_rule_holds_from_its_threshold(rule, factors, value, signal):
    def signals(**options):
        return feed(told(trained(), **options), noisy(factors, 0))[-1].signals

    assert signals(**{rule: 0.99 * value}) == {signal}
    assert not signals(**{rule: 1.01 * value})
    assert not signals()


@given(st.lists(st.tuples(st.floats(), st.integers(1, 40), st.booleans()), max_size=8), st.floats(0.25, 4))
def test_any_input_gives_a_consistent_verdict_with_every_rule_on(events, sensitivity):
    detector = LatencyDetector()
    detector.options = LatencyOptions(sensitivity, BASE, 0.3, 0.1, 2)
    for value, count, busy in events:
        verdict = feed(detector, [value] * count, busy=busy)[-1]
        assert len(verdict.evidence) == len(verdict.signals)
        assert verdict.signals or not verdict.objective_missed
        assert verdict.slowdown_ratio is None or 0 < verdict.slowdown_ratio < math.inf
