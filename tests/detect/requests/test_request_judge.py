"""Synthetic requests."""

import json
import random
from dataclasses import replace

import pytest

from latmond.detect.requests.judge import MAX_BASELINES, MAX_MODELS, RequestJudge, check_state
from latmond.model.evidence import in_words
from latmond.model.records import BaselineCommand
from latmond.model.requests import ModelLoad, Request, Software
from latmond.model.verdicts import Cause

OLD, NEW = Software("b1"), Software("b2")


def request(depth, slower=1.0, new=100, prefill=1.0, **more):
    fields = {"model": "m", "software": OLD, "depth": depth, "cached_tokens": depth - new, "new_tokens": new}
    times = {"prefill_seconds": prefill * new / 400, "decode_seconds": slower * (2 + depth / 8000)}
    return Request(**fields | times | {"generated_tokens": 101} | more)


def chat(count=30, start=1000, **more):
    return [request(start + 200 * turn, **more) for turn in range(count)]


def causes(judge, records, gap=20, **more):
    return [judge.observe(each, 1e9 + gap * at, **more).cause for at, each in enumerate(records)]


@pytest.fixture
def judge():
    judge = RequestJudge("llm")
    assert not any(causes(judge, chat()))
    return judge


@pytest.mark.parametrize("seed", range(10))
def test_depth_and_noise_are_no_slowdown(seed):
    rng = random.Random(seed)
    depths = [rng.randrange(200, 300) for _ in range(40)]
    depths += [start + 300 * turn for start in (90_000, 500, 30_000) for turn in range(40)]
    assert not any(causes(RequestJudge("llm"), [request(each, rng.uniform(0.85, 1.15)) for each in depths]))


def test_a_slowdown_is_raised_never_learned_and_cleared(judge):
    before = judge.baselines()[0].state["requests"]["decode"]
    assert causes(judge, chat(slower=2) * 10, gap=4000)[3:] == [Cause.UNKNOWN] * 297
    assert judge.verdict.slowdown_ratio == pytest.approx(2, rel=0.05)
    assert judge.baselines()[0].state["requests"]["decode"] == before
    assert not judge.verdict.changed
    assert causes(judge, chat(5))[-1] is None


@pytest.mark.parametrize(
    "why", [{"overlapped": True}, {"drafted_tokens": 9}, {"generated_tokens": 5}, {"any_model": True}]
)
def test_what_cannot_be_compared_is_skipped(judge, why):
    assert not any(causes(judge, chat(slower=3, **why)))


def test_another_model_or_power_has_its_own_speed(judge):
    assert not any(causes(judge, chat(slower=3, model="big")))
    assert not any(causes(judge, chat(slower=3), power="battery"))


def test_disturbed_requests_are_not_learned():
    judge = RequestJudge("llm")
    causes(judge, chat(), disturbed=True)
    assert not judge.verdict.judged


@pytest.mark.parametrize("loss", [{"slower": 2}, {"prefill": 2}])
def test_an_upgrade_is_a_regression_until_accepted(loss):
    judge = RequestJudge("llm")
    causes(judge, [request(20_000 + 700 * turn, new=600) for turn in range(30)])
    slow = [request(20_000 + 700 * turn, new=600, software=NEW, **loss) for turn in range(30)]
    assert causes(judge, slow)[-1] is Cause.UNKNOWN
    assert judge.verdict.changed
    old, new = judge.baselines()
    assert new.regression == "2.00x slower with b2 than with b1"
    stored = replace(new, state=json.loads(json.dumps(new.state)))
    for record, cause in ((stored, Cause.UNKNOWN), (replace(stored, reference=None, regressed=False), None)):
        restarted = RequestJudge("llm")
        restarted.restore([old, record])
        assert causes(restarted, slow)[-1] is cause
    judge.apply_command(BaselineCommand("accept"))
    assert judge.verdict.cause is None
    assert not any(causes(judge, slow))
    assert not any(each.regressed for each in judge.baselines())


def test_a_harmless_upgrade_gets_its_own_baseline(judge):
    assert not any(causes(judge, chat(software=NEW, slower=0.5)))
    old, new = judge.baselines()
    assert new.reference is None
    assert new.seconds == pytest.approx(old.seconds / 2)


def reread(count=12, **more):
    return [request(depth, new=depth, **more) for depth in range(28_000, 28_000 + 200 * count, 200)]


def test_a_lost_cache_is_named_despite_side_requests(judge):
    turns = [each for turn in reread() for each in (turn, request(300, new=300))]
    assert causes(judge, turns)[-1] is Cause.CACHE_LOST
    assert "the last 6 turns each read the whole 29,700-token prompt again" in in_words(
        judge.verdict.evidence
    )
    assert causes(judge, chat(4, start=31_000))[-1] is None


def test_reading_again_that_costs_a_moment_is_no_fault(judge):
    assert not any(causes(judge, reread(prefill=0.01)))


@pytest.mark.parametrize("sizes", [(100, 1000), (2800, 3200), (20_000, 24_000)])
def test_unrelated_prompts_are_no_lost_cache(sizes):
    rng = random.Random(1)
    depths = [rng.randrange(*sizes) for _ in range(3000)]
    assert not any(causes(RequestJudge("llm"), [request(each, new=each, prefill=9) for each in depths]))


def test_reloading_from_loads_alone():
    judge = RequestJudge("llm")
    assert (
        causes(judge, [ModelLoad("m", context=9000 + n) for n in range(20)], gap=300)[-1] is Cause.RELOADING
    )
    words = in_words(judge.verdict.evidence)
    assert "loaded 20 times" in words
    assert "a different context length each time" in words
    assert causes(judge, chat(5))[-1] is None


def test_two_models_that_push_each_other_out_are_reloading():
    loads = [ModelLoad(name, context=4096) for name in "ab" * 6]
    assert causes(RequestJudge("llm"), loads, gap=90)[-1] is Cause.RELOADING


@pytest.mark.parametrize(
    ("load", "gap"),
    [
        (lambda n: ModelLoad("m", after_idling=True), 20),
        (lambda n: ModelLoad("m", context=n + 1), 900),
        (lambda n: ModelLoad(f"model{n}"), 20),
        (lambda n: ModelLoad("m", Software(flags=f"threads={n}"), context=4096), 20),
        (lambda n: ModelLoad("m", context=4096), 120),
    ],
)
def test_harmless_loads(load, gap):
    assert not any(causes(RequestJudge("llm"), map(load, range(30)), gap))


def test_a_queue_that_keeps_forming_is_named_and_a_batch_job_is_not(judge):
    assert not any(causes(judge, chat(queued_seconds=0) + chat(queued_seconds=40) * 5))
    waits = [replace(each, queued_seconds=40 * (at % 2)) for at, each in enumerate(chat())]
    assert causes(judge, waits)[-1] is Cause.QUEUEING
    assert "waited 40 s behind others" in in_words(judge.verdict.evidence)


@pytest.mark.parametrize("how", ["failed", "repeated"])
def test_several_bad_replies_in_a_row_are_stuck(judge, how):
    bad = Request("m", **{how: True})
    assert causes(judge, [bad] * 3 + chat(1) + [bad] * 4) == [None] * 7 + [Cause.STUCK]
    judge.expire()
    assert judge.verdict.cause is None


def test_state_is_bounded():
    judge = RequestJudge("llm")
    causes(judge, [each for n in range(50) for each in chat(12, model=str(n))])
    assert (len(judge.speeds()), len(judge.baselines())) == (MAX_MODELS, MAX_BASELINES)


@pytest.mark.parametrize("saved", [None, [], {"decode": [[1, 0, 1]], "prefill": []}, {"decode": [["x"]]}])
def test_a_damaged_state_is_refused(saved):
    with pytest.raises(ValueError, match=r"speeds of requests|convert"):
        check_state({"requests": saved})


@pytest.mark.parametrize(("start", "known"), [(1000, True), (30_000, False)])
def test_the_speed_at_the_start_of_a_conversation_is_known_only_from_shallow_requests(start, known):
    causes(judge := RequestJudge("llm"), chat(start=start))
    speed = judge.speeds()["m"]
    assert (bool(speed.usual_tokens_per_second), speed.shallow_tokens_per_second is not None) == (True, known)


def test_a_slowdown_is_stored_until_it_expires(judge):
    causes(judge, chat(slower=2))
    [slow] = judge.baselines()
    judge.expire()
    [over] = judge.baselines()
    assert [each.state["requests"]["slow"] for each in (slow, over)] == [True, False]
    assert over.updated > slow.updated
