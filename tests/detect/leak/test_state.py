import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latmond.core.units import GIB, MIB
from latmond.detect.leak.detector import LeakDetector


def leaking_detector(count=400):
    detector = LeakDetector()
    for i in range(count):
        detector.observe(5.0 * i, GIB + i * MIB)
    return detector


@settings(deadline=None)
@given(
    st.lists(st.tuples(st.integers(-900, 900), st.integers(-1, 30), st.integers(1, 300)), max_size=5),
    st.floats(0, 1),
    st.integers(-(10**6), 10**6),
    st.none() | st.integers(2000, 50_000),
)
def test_a_restored_detector_gives_the_same_verdicts(pieces, share, shift, limit):
    series = [1000]
    for jump, pace, count in pieces:
        series += [max(0, series[-1] + jump + pace * i) for i in range(count)]
    samples = [(5.0 * i, used * MIB, limit and (limit - used) * MIB) for i, used in enumerate(series)]
    stop = int(share * len(samples))
    kept = LeakDetector()
    for sample in samples[:stop]:
        kept.observe(*sample)
    restored = LeakDetector.restore(json.loads(json.dumps(kept.state())), 5.0 * (stop - 1) + shift)
    assert restored.verdict.leaking == kept.verdict.leaking
    for at, used, room in samples[stop:]:
        assert restored.observe(at + shift, used, room) == kept.observe(at, used, room)


def test_a_standing_alarm_is_restored():
    detector = leaking_detector()
    assert detector.verdict.leaking
    assert LeakDetector.restore(detector.state(), -7.0).verdict == detector.verdict


def test_state_is_small():
    assert len(json.dumps(leaking_detector(10_000).state())) < 12_000


@pytest.mark.parametrize("key", LeakDetector().state())
@pytest.mark.parametrize("junk", ["x", -1, math.nan, [math.inf], [[1]], {"a": 1}, [1.0] * 500, 10**400])
def test_a_malformed_part_is_refused(key, junk):
    with pytest.raises(ValueError, match="leak history"):
        LeakDetector.restore(leaking_detector().state() | {key: junk}, 0.0)


@pytest.mark.parametrize("state", [None, [], "x", {}, {"version": 99}])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(ValueError, match="leak history"):
        LeakDetector.restore(state, 0.0)


def test_a_history_without_the_real_growth_is_still_read():
    detector = leaking_detector()
    state = detector.state()
    del state["grown"]
    evidence = LeakDetector.restore(state, 0.0).verdict.evidence
    assert evidence.value == pytest.approx(detector.verdict.evidence.value, rel=0.05)


def test_a_history_without_a_rhythm_keeps_its_alarm_and_gets_a_forecast():
    """As the first release stored it: with no rhythm, and every size a float."""
    detector = leaking_detector()
    state = json.loads(json.dumps(detector.state()))
    del state["rhythm"]
    for part, key in [(state, "used"), (state, "peaks"), *((floor, "lows") for floor in state["floors"])]:
        part[key] = [float(size) for size in part[key]]
    restored = LeakDetector.restore(state, 5.0 * 399)
    assert restored.verdict == detector.verdict
    for i in range(400, 500):
        sample = 5.0 * i, GIB + i * MIB, GIB
        assert restored.observe(*sample) == detector.observe(*sample)
    assert restored.verdict.exhaustion_seconds


@pytest.mark.parametrize(("step", "oldest"), [(5.0000123, 10.0), (0.0001220703125, 0.000244140625)])
def test_times_are_stored_to_the_millisecond_unless_that_would_merge_them(step, oldest):
    detector = LeakDetector()
    for count in range(3):
        detector.observe(count * step, 1e9)
    assert detector.state()["ages"] == [oldest, oldest / 2, 0]
    assert LeakDetector.restore(detector.state(), 0.0).state() == detector.state()
