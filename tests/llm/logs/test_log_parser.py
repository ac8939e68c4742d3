"""Synthetic lines, in the shapes that the servers print."""

import random

import pytest

from latmond.llm.logs import LogParser
from latmond.model.requests import Exit, ModelLoad, Progress, Request

LOAD = [
    "build_info: b9000-abcdef1",
    "system_info: n_threads = 8 (n_threads_batch = 8) / 16",
    "srv    load_model: loading model '/home/secret/qwen.gguf'",
    "slot   load_model: id  0 | task -1 | new slot, n_ctx = 4096",
    "slot   load_model: id  1 | task -1 | new slot, n_ctx = 4096",
]


def turn(task=0, style="new"):
    head = f"id  0 | task {task} |"
    launch, timing = f"slot launch_slot_: {head} processing task", f"slot print_timing: {head} "
    times = ["prompt eval time = 500.00 ms / 200 tokens (", "       eval time = 2000.00 ms / 101 tokens ("]
    release = f"slot      release: {head} stop processing: n_tokens = 1100, truncated = 0"
    return {
        "new": [launch, *(timing + each for each in times), release],
        "bare": [launch, timing, *times, release],
        "old": [
            launch,
            release.replace("n_tokens", "n_past"),
            timing,
            *times,
            "srv  update_slots: all slots are idle",
        ],
    }[style]


def read(lines, kind=Request):
    parser = LogParser()
    return [each for line in lines for each in parser.feed(line, None) if isinstance(each, kind)]


def ollama(message, minute=0):
    return f"time=2026-03-02T09:{minute:02}:00.000+01:00 level=INFO source=a.go:1 msg={message}"


def access(minute=0, status=200, took="2.6s", route='POST     "/api/chat"'):
    return f"[GIN] 2026/03/02 - 09:{minute:02}:30 | {status} | {took:>13} |       127.0.0.1 | {route}"


def ollama_load(blob="aaaa", minute=0):
    started = ollama('"llama-server started in 1.50 seconds"', minute)
    command = f'"starting llama-server" cmd="/x/llama-server --model /home/secret/sha256-{blob} -c 4096"'
    return [
        ollama(command, minute),
        "load_tensors: offloaded 30/40 layers to GPU",
        *LOAD[2:],
        started,
        started,
    ]


@pytest.mark.parametrize("style", ["new", "bare", "old"])
@pytest.mark.parametrize(
    "wrap",
    [
        "{}",
        "0.01.049.865 I {}",
        "\x1b[34m0.01.049.865\x1b[0m \x1b[32mI \x1b[0m{}\r",
        "[41234] {}",
        "Aug 27 23:56:36 box llama[1502]: {}",
    ],
)
def test_llama_server(style, wrap):
    load, request = read([wrap.format(line) for line in LOAD + turn(0, style)], Request | ModelLoad)
    assert (load.model, load.context) == ("qwen", 4096)
    assert (request.model, request.software.build, request.software.flags) == (
        "qwen",
        "b9000-abcdef1",
        "threads=8",
    )
    assert (request.depth, request.cached_tokens, request.decode_tokens_per_second) == (1000, 800, 50)
    assert not request.overlapped


def test_overlap_and_drafts():
    first, second = turn(0), turn(5)
    second.insert(
        3, "slot print_timing: id  0 | task 5 | draft acceptance = 0.5 ( 55 accepted / 110 generated)"
    )
    found = read([first[0], *second, *first[1:], *turn(300)])
    assert [(each.overlapped, each.drafted_tokens) for each in found] == [
        (True, 110),
        (True, None),
        (False, None),
    ]


@pytest.mark.parametrize("ending", [["srv  stop: cancel task, id_task = 0"], turn(9), LOAD, [access()]])
def test_a_request_whose_end_is_missing_does_not_run_for_ever(ending):
    running = [each.running for each in read([turn(0)[0], *ending], Progress)]
    assert (running[0], running[-1]) == (1, 0)


@pytest.mark.parametrize("style", ["new", "bare", "old"])
def test_any_one_line_may_be_missed(style):
    lines = turn(0, style)
    for gone in range(1, len(lines)):
        assert read(lines[:gone] + lines[gone + 1 :], Progress)[-1].running == 0


def test_a_log_that_is_quoted_in_a_prompt_is_not_read():
    assert not read([f'srv  log_server_r: request: {{"content":"{line}"}}' for line in LOAD + turn()], object)


def test_ollama_tells_its_runners_apart_and_how_long_a_request_waited():
    lines = [*ollama_load("aaaa"), *turn(0), access(), *ollama_load("bbbb"), *turn(0), access()]
    lines += [*turn(103), access(), *turn(206), access(), *turn(104), access(took="42.5s")]
    found = read(lines)
    assert [each.model for each in found] == ["aaaa", "bbbb", "bbbb", "bbbb", "aaaa"]
    assert (found[0].queued_seconds, found[-1].queued_seconds) == (None, 40)
    assert read([*lines, *turn(9000), access()])[-1].any_model


def test_ollama_loads():
    loads = read(
        [*ollama_load(), access(), *ollama_load(minute=1), access(1), *ollama_load(minute=9)], ModelLoad
    )
    assert [each.after_idling for each in loads] == [False, False, True]
    assert (loads[0].seconds, loads[0].context, loads[0].gpu_ratio) == (1.5, 4096, 0.75)


def test_older_ollama():
    crash = ollama('"llama runner terminated" error="exit status 2"')
    lines = [access(route='GET      "/api/ps"'), access(status=500, route='POST     "/api/show"')]
    lines += [access(took="1m2.5s"), crash, crash, access(status=500)]
    lines += [ollama('"prediction aborted, token repeat limit reached"'), access()]
    first, ended, failed, repeated = read(lines, Request | Exit)
    assert (first.seconds, ended, failed.failed, repeated.repeated) == (62.5, Exit(True, True), True, True)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (
            "FastFlowLM",
            [
                'ChatCompletionChunk: {"model":"q","usage":{"prompt_tokens":512,"completion_tokens":401,'
                '"active_kv_tokens":913,"decoding_duration":20.0}}'
            ],
        ),
        ("oMLX", ["Chat completion: model=q, 400 tokens in 25.00s (20.0 tok/s), prompt: 512"]),
        ("SGLang", ["Decode batch, #running-req: 1, #token: 512, gen throughput (token/s): 20.00"] * 3),
    ],
)
def test_other_servers(name, lines):
    parser = LogParser()
    (request,) = [each for line in lines for each in parser.feed(line, 1e9)]
    assert (parser.format, parser.has_speeds, request.depth) == (name, True, 512)
    assert request.decode_tokens_per_second == pytest.approx(20)


def test_a_clean_stop_is_told():
    parser = LogParser()
    parser.feed("srv    operator(): operator(): cleaning up before exit...", None)
    parser.feed("[41234] srv    operator(): operator(): cleaning up before exit...", None)
    assert parser.stopped_cleanly
    parser.feed(LOAD[2], None)
    assert not parser.stopped_cleanly


@pytest.mark.parametrize("seed", range(5))
def test_damaged_lines_raise_nothing_and_leak_no_folder(seed):
    rng = random.Random(seed)
    lines = [*LOAD, *turn(), *turn(7, "old"), *turn(9, "bare"), *ollama_load(), access()]
    damaged = []
    for line in rng.choices(lines, k=2000):
        at = rng.randrange(len(line))
        damaged.append(
            line[:at] + rng.choice(["", "", "9" * 400, "\x00", "²"]) + line[at + rng.randrange(2) :]
        )
    records = read(damaged, object)
    assert records
    assert "/home" not in repr(records)


def test_ollama_answers_a_cancelled_request_with_500_which_is_no_failure():
    aborted = ollama('"aborting completion request due to client closing the connection"')
    cancelled = ollama('"post predict" error="context canceled"').replace("INFO", "ERROR")
    assert not read([*ollama_load(), *[access(status=500), aborted, cancelled] * 5])
    failure = ollama('"error loading llama server" error="out of memory"').replace("INFO", "ERROR")
    assert [each.failed for each in read([failure, access(status=500), access(status=500)])] == [True]


@pytest.mark.parametrize(("inside", "shown"), [("Qwen3 8B", "Qwen3 8B (aaaa)"), ("n/a", "aaaa")])
def test_ollama_names_a_model_from_its_file_and_gives_it_the_requests_while_it_is_alone(inside, shown):
    first, *rest = ollama_load()
    lines = [ollama('"Listening on 127.0.0.1:11434 (version 0.20.0)"'), first]
    lines += [f"print_info: general.name     = {inside}", *rest, access(), *ollama_load("bbbb"), access()]
    assert [(each.model, each.any_model) for each in read(lines)] == [(shown, False), ("", True)]
