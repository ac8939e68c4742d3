import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.llm.stream import Stream
from latmond.model.llm import LlmError
from tests.support.llm import delta, event

END = b"data: [DONE]\n\n"


def timed(*pieces, limit=32):
    stream = Stream(0.0, limit)
    for at, data in pieces:
        stream.feed(data, at)
    return stream.result(at)


def steady(texts, key="content"):
    """The first at 1 s, and one each 0.1 s."""
    return [(1 + 0.1 * count, delta(text, key)) for count, text in enumerate(texts)]


@pytest.mark.parametrize("key", ["content", "reasoning_content", "reasoning"])
def test_comments_roles_and_empty_deltas_are_no_tokens_but_reasoning_is(key):
    before = [
        (0.1, b": keepalive 1/2\n\n"),
        (0.2, delta("assistant", "role")),
        (0.3, delta("")),
        (0.4, delta(None)),
    ]
    found = timed(*before, *steady("abcde", key), (3, delta("", finish="stop")), (4, END))
    assert (found.first_token_seconds, found.tokens) == (1, 5)
    assert found.decode_tokens_per_second == pytest.approx(10)


@given(st.lists(st.integers(0, 400), max_size=30), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_it_does_not_matter_where_the_network_cuts(cuts, newline):
    whole = (delta("é") + delta("ü") + delta("", finish="stop") + END).replace(b"\n", newline)
    edges = [0, *sorted(cuts), len(whole)]
    assert timed(*((1, whole[a:b]) for a, b in pairwise(edges))).tokens == 2


def test_a_token_counts_when_its_line_is_whole():
    first = delta("a")
    assert timed((1, first[:9]), (2, first[9:]), (3, END)).first_token_seconds == 2


@pytest.mark.parametrize(
    ("texts", "last", "rate"),
    [
        (["aabbccdd"] * 4, event(usage={"completion_tokens": 16}), 40),
        (["aa", *["aabbccddee"] * 3], event(usage={"completion_tokens": 16}), 50),
        (["aabbccdd"] * 4, delta("", finish="length"), 40),
    ],
)
def test_several_tokens_in_a_chunk(texts, last, rate):
    assert timed(*steady(texts), (2, last + END), limit=16).decode_tokens_per_second == pytest.approx(rate)


def test_a_reply_that_comes_all_at_once_has_no_speed():
    assert timed((1, delta("a") + delta("b") + END)).decode_tokens_per_second is None


@pytest.mark.parametrize(
    "last",
    [
        event(
            timings={"prompt_n": 100, "prompt_ms": 500, "predicted_n": 4, "predicted_ms": 200, "cache_n": 900}
        )
        + END,
        event(
            usage={
                "prompt_tokens": 100,
                "completion_tokens": 4,
                "prefill_duration_ttft": 0.5,
                "decoding_duration": 0.2,
            }
        )
        + END,
        json.dumps(
            {
                "done": True,
                "prompt_eval_count": 100,
                "prompt_eval_duration": 5e8,
                "eval_count": 4,
                "eval_duration": 2e8,
            }
        ).encode(),
    ],
    ids=["llama.cpp", "FastFlowLM", "Ollama"],
)
def test_the_server_s_own_timings_win(last):
    found = timed(*steady("abcd"), (2, last))
    rates = found.decode_tokens_per_second, found.prefill_tokens_per_second, found.streamed_tokens_per_second
    assert rates == pytest.approx((20, 200, 10))


@pytest.mark.parametrize(("cached", "rate"), [(0, 100), (60, 40), (99, None)])
def test_a_cached_prompt_is_no_fast_prefill(cached, rate):
    usage = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": cached}}
    assert timed(*steady("ab"), (2, event(usage=usage) + END)).prefill_tokens_per_second == rate


KEYS = st.sampled_from(
    [
        "choices",
        "delta",
        "content",
        "usage",
        "timings",
        "done",
        "completion_tokens",
        "predicted_ms",
        "prompt_n",
        "error",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(st.lists(st.binary(max_size=20) | JSON.map(lambda value: json.dumps(value).encode()), max_size=5))
def test_any_reply_gives_finite_figures_or_a_named_failure(lines):
    try:
        found = timed(*steady("ab"), *((2, line + b"\n") for line in lines), (3, END))
    except LlmError:
        return
    assert 0 < found.decode_tokens_per_second < 1e30


def completed(*events):
    stream = Stream(0.0, 32)
    for at, piece in enumerate([delta("a"), delta("b", finish="length"), *events]):
        stream.feed(piece, 9 + at)
    return stream.result(12)


def test_fastflowlm_s_load_is_in_seconds_and_is_no_queue():
    found = completed(event(usage={"load_duration": 8, "prefill_duration_ttft": 1, "decoding_duration": 1}))
    assert (found.load_seconds, found.queued_seconds) == (8, 0)


def test_drafted_tokens_do_not_count_towards_the_speed():
    found = completed(event(timings={"predicted_n": 32, "predicted_ms": 200, "draft_n_accepted": 24}))
    assert found.decode_tokens_per_second == pytest.approx(40)


@pytest.mark.parametrize(("fingerprint", "build"), [("b9222-3c585b3", "b9222-3c585b3"), ("fp_81x", "")])
def test_only_llama_cpp_s_fingerprint_is_a_build(fingerprint, build):
    assert completed(event(system_fingerprint=fingerprint)).build == build
