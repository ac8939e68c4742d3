"""The owner's requests, from each kind's routes. The servers are synthetic; tests/slow has a real one."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.llm.kinds import PROGRAMS
from latmond.llm.stream import Stream
from latmond.llm.traffic import MAX_RECORDS, Reading, Traffic
from latmond.model.llm import LlmError, LlmReason
from latmond.model.verdicts import Cause
from tests.llm.test_server import MIDNIGHT, counting, poll, vllm, watcher
from tests.support.llm import delta, llama_server, others, serving, tokens


def told(*states, **options):
    """The records of the last poll, with one poll for each state of the server's routes."""
    with serving({}) as fake:
        server, found = watcher(fake, **{"mode": "passive", "command": "llama-server"} | options), []
        for routes in states:
            fake.routes = routes
            found.append(poll(server)[0].records)
    assert found[0] == ()
    return found[-1]


def prompt(request):
    return request.depth, request.cached_tokens, request.new_tokens


def llama(generated, new, deepest, slots, busy=1, running=False):
    counters = {
        "tokens_predicted_total": generated,
        "tokens_predicted_seconds_total": generated / 50,
        "prompt_tokens_total": new,
        "prompt_seconds_total": new / 500,
        "n_tokens_max": deepest,
        "n_decode_total": generated / busy,
        "n_busy_slots_per_decode": busy,
    }
    rows = [
        {"id_task": task, "is_processing": running, "next_token": [{"n_decoded": count}]}
        for task, count in slots.items()
    ]
    return llama_server(**counters) | {"/slots": [json.dumps(rows).encode()]}


FIRST = llama(100, 1000, 1099, {0: 100})


def test_llama_server_s_one_request_is_told_whole():
    [one] = told(FIRST, llama(300, 1050, 1349, {101: 200}))
    assert (one.model, one.software.build, one.ended, one.overlapped) == ("m", "b9000", MIDNIGHT, False)
    assert (prompt(one), one.count, one.generated_tokens) == ((1150, 1100, 50), 1, 200)
    assert (one.decode_seconds, one.prefill_seconds) == pytest.approx((4, 0.1))


@pytest.mark.parametrize(
    "later", [llama(300, 9000, 5000, {150: 120}), llama(300, 9000, 5000, {101: 200}, running=True)]
)
def test_llama_server_s_prompts_are_not_told_if_its_requests_cannot_be_counted(later):
    [some] = told(FIRST, later)
    assert (prompt(some), some.prefill_seconds, some.decode_seconds) == ((None,) * 3, None, 4)


def test_requests_that_shared_batches_are_overlapped():
    [both] = told(FIRST, llama(300, 1400, 1099, {101: 100, 102: 100}, busy=1.5))
    assert (both.count, both.generated_tokens, both.new_tokens, both.overlapped) == (2, 100, 200, True)


def test_a_restart_gives_nothing():
    assert told(FIRST, llama(500, 10, 509, {7: 500})) == ()
    assert told(FIRST, llama_server(sleeping=True), llama(300, 1050, 1349, {101: 200})) == ()


@pytest.mark.parametrize(("flags", "read"), [("--embeddings", "ab"), ("--sleep-idle-seconds=9", "")])
def test_each_of_a_router_s_models_is_read_unless_it_could_sleep(flags, read):
    listed = [{"id": name, "status": {"value": "loaded", "args": [flags]}} for name in "ab"]
    router = {"/props": {"role": "router"}, "/models": {"data": listed}}
    records = told(FIRST | router, llama(300, 1050, 1349, {101: 200}) | router)
    assert "".join(each.model for each in records) == read


def vllm_after(requests, alone=True, started=1):
    each = {
        "request_generation_tokens_count": 1,
        "request_generation_tokens_sum": 101,
        "request_decode_time_seconds_sum": 2,
        "request_prompt_tokens_sum": 4000,
        "request_prefill_kv_computed_tokens_sum": 500,
        "request_prefill_time_seconds_sum": 0.5,
        "request_queue_time_seconds_sum": 7,
        "generation_tokens_total": 101,
        "time_to_first_token_seconds_count": 1,
        'iteration_tokens_total_bucket{le="1.0"}': 100 if alone else 60,
    }
    routes = vllm("num_requests_running 0", *(f"{name} {value * requests}" for name, value in each.items()))
    routes["/metrics"].append(f"process_start_time_seconds {started}\n".encode())
    return routes


@pytest.mark.parametrize("alone", [True, False])
def test_vllm_gives_means_and_shows_whether_they_ran_alone(alone):
    [mean] = told(vllm_after(5, alone), vllm_after(8, alone))
    assert (mean.count, prompt(mean), mean.overlapped) == (3, (4000, 3500, 500), not alone)
    assert (mean.decode_tokens_per_second, mean.first_token_seconds) == (50, 7.5)
    assert told(vllm_after(5), vllm_after(8, started=2)) == ()


@pytest.mark.parametrize("more", [1, 2])
def test_sglang_s_requests_ran_alone_only_if_there_was_one(more):
    def after(requests):
        routes = counting("SGLang", 100 * requests, 2 * requests, requests)
        each = {"num_requests": 1, "prompt_tokens": 900, "cached_tokens": 800}
        lines = [f"sglang:{name}_total {value * requests}\n" for name, value in each.items()]
        return routes | {
            "/metrics": [*routes["/metrics"], "".join(lines).encode(), b"sglang:num_running_reqs 0"]
        }

    [mean] = told(after(4), after(4 + more))
    assert (mean.count, mean.overlapped, prompt(mean)) == (more, more > 1, (900, 800, 100))
    assert mean.decode_tokens_per_second == 50


def test_lemonade_s_counters_are_told_by_model_and_its_latest_request_otherwise():
    def after(requests, metrics=True):
        each = {
            "model_requests_total": 1,
            "llamacpp_tokens_predicted_total": 100,
            "llamacpp_tokens_predicted_seconds_total": 2,
            "llamacpp_requests_processing": 0,
        }
        lines = [
            f'lemonade_{name}{{model_name="{model}"}} {value * times}\n'.encode()
            for name, value in each.items()
            for model, times in (("m", requests), ("m2", 9 * requests))
        ]
        stats = {"request_count_total": requests, "output_tokens": 60, "tokens_per_second": 20}
        return others(1)["Lemonade"] | {"/metrics": lines * metrics, "/api/v1/stats": stats}

    [mean], [latest] = told(after(1), after(3)), told(after(1, False), after(2, False))
    assert (mean.model, mean.count, mean.generated_tokens, mean.decode_seconds) == ("m", 2, 100, 2)
    assert (latest.model, latest.decode_seconds, latest.overlapped) == ("m", 3, False)


def test_lemonade_is_not_made_to_ask_a_server_that_could_sleep():
    model = {"model_name": "m", "recipe_options": {"llamacpp_args": "--sleep-idle-seconds 60"}}
    with serving({"/api/v1/health": {"all_models_loaded": [model]}}) as fake:
        poll(watcher(fake, mode="passive"))
    assert "/metrics" not in [path for _, path, *_ in fake.asked]


@pytest.mark.parametrize(("old", "models", "seconds"), [(1, "m", 4), (1000, "m", None), (1, "mn", None)])
def test_omlx_s_speed_is_told_only_where_its_rounded_mean_shows_it(old, models, seconds):
    def after(requests, spent):
        status = {"loaded_models": list(models), "waiting_requests": 0, "active_requests": 0}
        status |= {"total_requests": requests, "total_completion_tokens": 100 * requests}
        status |= {"total_prompt_tokens": 900 * requests, "total_cached_tokens": 800 * requests}
        return {"/api/status": status | {"avg_generation_tps": round(100 * requests / spent, 1)}}

    [one] = told(after(old, 2 * old), after(old + 1, 2 * old + 4))
    assert (one.decode_seconds, prompt(one)) == (
        seconds and pytest.approx(seconds, rel=0.01),
        (900, 800, 100),
    )


def test_koboldcpp_s_latest_request_is_told_once_it_has_ended():
    def after(requests, idle=1):
        perf = {"total_gens": requests, "idle": idle, "last_input_count": 900}
        return others(1)["KoboldCpp"] | {
            "/api/extra/perf": perf | {"last_token_count": 101, "last_eval_time": 2}
        }

    assert told(after(1), after(1)) == told(after(1), after(2, idle=0)) == ()
    [one] = told(after(1), after(2, idle=0), after(2))
    assert (one.decode_tokens_per_second, prompt(one), one.overlapped) == (50, (900, None, None), False)


def row(number, ended, seconds=5, status=200, **told):
    counts = {"cache_tokens": 1800, "input_tokens": 200, "output_tokens": 100, "draft_tokens": -1}
    return {
        "id": number,
        "timestamp": datetime.fromtimestamp(MIDNIGHT + ended, UTC).isoformat(),
        "model": "m",
        "resp_status_code": status,
        "duration_ms": seconds * 1000,
        "tokens": counts | {"prompt_per_second": 400, "tokens_per_second": 25} | told,
    }


def swap(*rows, loaded=1):
    return others(loaded)["llama-swap"] | {"/api/metrics/activity": {"data": rows[::-1]}}


def test_llama_swap_tells_each_request_also_after_its_model_has_gone():
    rows = [row(1, 0), row(2, 5), row(3, 20), row(4, 22), row(5, 40, status=502, output_tokens=0)]
    first, *later = told(swap(rows[0]), swap(*rows, row(6, 50, output_tokens=0), loaded=0))
    assert (prompt(first), first.prefill_seconds, first.decode_seconds) == ((2000, 1800, 200), 0.5, 4)
    assert (first.overlapped, first.drafted_tokens, first.ended) == (False, None, MIDNIGHT + 5)
    assert [(each.overlapped, each.failed) for each in later] == [(True, False), (True, False), (False, True)]


def test_llama_swap_s_ids_may_start_again_and_its_list_is_bounded():
    assert len(told(swap(row(1, 0), row(2, 10)), swap(row(1, 99)))) == 1
    assert len(told(swap(), swap(*(row(n, 10 * n) for n in range(500))))) == MAX_RECORDS


def test_llama_swap_s_record_of_a_probe_is_left_out():
    probe = row(1, 0, cache_tokens=0, input_tokens=70, output_tokens=32)
    assert [each.depth for each in told(swap(), swap(probe, row(2, 10)), mode="active")] == [2000]


@pytest.mark.parametrize("late", [False, True])
def test_a_probe_is_left_out_of_the_counters_even_if_it_is_counted_late(late):
    def probe():
        fake.routes |= {} if late else {"/metrics": vllm_after(2)["/metrics"]}
        return tokens()

    with serving(vllm_after(1) | {"/v1/chat/completions": probe}) as fake:
        server = watcher(fake)
        assert poll(server)[1]
        fake.routes["/metrics"] = vllm_after(2)["/metrics"]
        assert poll(server)[0].records == ()


KEYS = ["requests", "generated", "decode_seconds", "depth", "cached", "new", "prefill_seconds", "deepest"]


@given(st.lists(st.dictionaries(st.sampled_from(KEYS), st.none() | st.integers(0, 9000)), max_size=6))
def test_no_counters_give_a_negative_figure(readings):
    traffic = Traffic()
    for totals in readings:
        assert all(rate > 0 for rate in traffic.read("m", Reading(totals, 0), "", 0).values())
    for each in traffic.take():
        assert min(figure or 0 for figure in (*prompt(each), each.generated_tokens, each.decode_seconds)) >= 0


@pytest.mark.parametrize(
    ("routes", "command", "what", "remedy"),
    [
        (FIRST, "llama-server", "counters", "`--log-file FILE`"),
        (llama_server(), "llama-server", "", "`--metrics`"),
        (FIRST, "llama-server --sleep-idle-seconds 9", "", "judged, start it with `--log-file FILE`."),
        (counting("SGLang", 0, 0, 0) | {"/metrics": (404, {})}, None, "", "`--enable-metrics`"),
        (others(1)["Ollama"], None, "", "`llm.log`"),
        (others(1)["llama-swap"], None, "", "Upgrade"),
        (swap(), None, "recent requests", ""),
    ],
)
def test_the_source_or_the_step_that_gives_one_is_named(routes, command, what, remedy):
    with serving(routes) as fake:
        status, _ = poll(server := watcher(fake, mode="passive", command=command))
    assert (what in server.source.what, bool(server.source.what)) == (True, bool(what))
    assert remedy in server.source.remedy
    assert status.fixes == server.kind.fixes


def test_every_kind_has_advice_for_every_cause_in_a_server():
    causes = {Cause.ON_CPU, Cause.CACHE_LOST, Cause.RELOADING, Cause.QUEUEING, Cause.STUCK}
    assert all(kind.fixes.keys() == causes for kind in PROGRAMS.values())


@pytest.mark.parametrize(
    ("pieces", "repeated"),
    [(["zq"] * 32, True), (["z" * 20, "z" * 12], True), (["zq"] * 8, False), (["1", *["zq"] * 31], False)],
)
def test_a_reply_of_one_repeated_token_fails_and_is_not_quoted(pieces, repeated):
    stream = Stream(0, 32)
    stream.feed(b"".join(map(delta, pieces)) + b"data: [DONE]\n\n", 1)
    if not repeated:
        assert stream.result(1).tokens == len(pieces)
        return
    with pytest.raises(LlmError) as raised:
        stream.result(1)
    assert (raised.value.reason, "z" in str(raised.value)) == (LlmReason.REPEATED_TOKEN, False)
