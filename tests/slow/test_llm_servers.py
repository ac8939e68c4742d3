"""The real daemon on real LLM servers. They need an otherwise quiet machine."""

import json
import math
import os
import statistics
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.llm.test_server import poll, watcher
from tests.support import smol
from tests.support.daemon import eventually, get
from tests.support.gguf_files import write_runnable
from tests.support.needs import module
from tests.support.prometheus import free_port

PACE = [
    "--sample.interval",
    "0.25",
    "--processes.scan-interval",
    "0.5",
    "--canary.interval",
    "0.5",
    "--canary.duty",
    "1",
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("ollama")


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return write_runnable(tmp_path_factory.mktemp("model") / "small.gguf")


@pytest.fixture
def watch(start):
    def watch(server, *flags, cpu="off", mode="active"):
        flags += ("--llm.mode", mode) if mode else ()
        return start("--canary.cpu", cpu, "--llm.url", server.url, "--llm.interval", "1", *flags, pace=PACE)

    return watch


def llama_server(gguf, *flags):
    return smol.llama_server(gguf, "-t", 1, "-fa", "off", *flags)


def probed(daemon, more=1):
    before = sum(daemon.metrics().all("llm_time_to_first_token_seconds_count"))
    return daemon.until(lambda m: sum(m.all("llm_time_to_first_token_seconds_count")) >= before + more, 180)


def agreement(daemon, before_each=lambda: None):
    """Our own decode speed over the server's."""
    ratios = []
    for _ in range(7):
        before_each()
        found = probed(daemon)
        ratios.append(found.one("llm_streamed_tokens_per_second") / found.one("llm_decode_tokens_per_second"))
    print("streamed over the server's own:", sorted(ratios))
    return statistics.median(ratios)


def why(daemon):
    return " ".join(row.get("why", "") for row in daemon.status()["llms"])


def per_token(state):
    return lambda m: m.one("saturation_state", canary="llm-per-token", state=state)


@pytest.mark.alone
def test_llama_server_is_timed_starved_relieved_and_stopped(watch, gguf, spawn):
    with llama_server(gguf) as server:
        daemon = watch(server, "--llm.interval", 0.3)
        assert agreement(daemon) == pytest.approx(1, abs=0.1)
        assert daemon.metrics().all("llm_traffic_tokens_per_second") == []
        daemon.until(per_token("healthy"), 120)
        hogs = [spawn("sh", "-c", "while :; do :; done") for _ in range(3 * os.cpu_count())]
        found = daemon.until(
            lambda m: m.one("saturation_signal", canary="llm-per-token", signal="slowdown"), 120
        )
        assert (
            per_token("saturated")(found),
            found.one("host_diagnosis_info", cause="contention", culprit="sh"),
        ) == (1, 1)
        for hog in hogs:
            hog.kill()
        daemon.until(per_token("healthy"), 180)
    daemon.until(per_token("failing"))


@pytest.mark.alone
def test_llama_server_s_own_steady_work_is_busy_and_no_incident(watch, gguf):
    with llama_server(gguf, "-np", 4) as server, ExitStack() as stack:
        daemon = watch(server, "--llm.interval", 0.5, cpu="numpy")
        daemon.until(lambda m: m.all("saturation_state", state="healthy") == [1] * 4, 180)
        began = time.time()
        stack.enter_context(smol.steady_work(server.url, 3))
        daemon.until(lambda m: m.one("host_state", state="busy"), 120)
        daemon.until(lambda m: m.all("llm_traffic_tokens_per_second", phase="decode"))
        time.sleep(20)
        during = [each for each in daemon.status()["incidents"] if each.get("ended", math.inf) > began]
        assert [each for each in during if each["kind"] != "leak"] == []


@pytest.mark.parametrize("mode", [None, "active", "passive"])
def test_llama_server_still_falls_asleep_and_stays_so(watch, gguf, mode):
    with llama_server(gguf, "--sleep-idle-seconds", 5) as server:
        daemon = watch(server, "--llm.interval", 0.2, mode=mode)
        daemon.until(lambda m: m.one("llm_info"))
        smol.ask(f"{server.url}/completion", prompt="Hi", n_predict=1)
        used = time.monotonic()
        daemon.until(lambda m: m.one("llm_state", state="sleeping"), 30)
        assert mode == "active" or time.monotonic() - used < 5 + 3  # It checks its timer once a second.
        time.sleep(2)
        assert json.load(get(f"{server.url}/props"))["is_sleeping"]
        assert mode == "active" or daemon.metrics().one("llm_probes_total") == 0


STORY = "The keeper climbed the stairs, lit the lamp and looked out to sea. " * 6


def cached_share(server, messages):
    """Takes the conversation one turn further."""
    messages.append({"role": "user", "content": STORY if not messages else "Go on."})
    reply = smol.ask(f"{server.url}/v1/chat/completions", messages=messages, max_tokens=4)
    messages.append(reply["choices"][0]["message"])
    return reply["timings"]["cache_n"] / reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    "flags",
    ["-np 1", "-np 1 --cache-ram 0", "-np 2", "-np 2 --cache-ram 0", "--cache-ram 1", ""],
    ids=lambda flags: flags or "defaults",
)
def test_llama_server_keeps_the_owner_s_prompt_cached_at_default_settings(watch, gguf, flags):
    with llama_server(gguf, *flags.split()) as server:
        daemon, messages = watch(server, "--llm.interval", 0.3, "--llm.tokens", 2, mode=None), []
        probed(daemon, 2)
        cached_share(server, messages)
        eventually(lambda: "your prompt" in why(daemon), "the reason")
        probes = daemon.metrics().one("llm_probes_total")
        time.sleep(1.5)
        assert cached_share(server, messages) > 0.85
        assert daemon.metrics().one("llm_probes_total") == probes


def test_llama_server_loses_the_owner_s_prompt_to_a_probe_in_active_mode(watch, gguf):
    """So the test above can fail."""
    with llama_server(gguf, "-np", 1, "--cache-ram", 0) as server:
        daemon, messages = watch(server, "--llm.tokens", 2), []
        cached_share(server, messages)
        probed(daemon, 2)
        assert cached_share(server, messages) < 0.3


def test_llama_server_s_counters_give_what_its_replies_tell_and_leave_out_probes(gguf):
    with llama_server(gguf) as server:
        watched, prompt = watcher(server, command="llama-server"), STORY
        for _ in range(2):
            status, completion = poll(watched)
            assert (status.records, completion.tokens) == ((), 32)
        watched = watcher(server, mode="passive", command="llama-server")
        poll(watched)
        for _ in range(3):
            reply = smol.ask(f"{server.url}/completion", prompt=prompt, n_predict=48, ignore_eos=True)
            prompt, timings, [request] = prompt + STORY[:99], reply["timings"], poll(watched)[0].records
            assert (request.cached_tokens, request.new_tokens) == (timings["cache_n"], timings["prompt_n"])
            assert (request.count, request.generated_tokens, request.overlapped) == (1, 48, False)
            assert request.decode_seconds == pytest.approx(timings["predicted_ms"] / 1000, abs=0.002)
        assert request.cached_tokens > 0
        with smol.steady_work(server.url, 3) as answered:
            eventually(lambda: len(answered) >= 3, "three replies")
        assert [each.overlapped for each in poll(watched)[0].records] == [True]


def test_llama_server_that_only_embeds_is_not_failing(watch, gguf):
    with llama_server(gguf, "--embeddings") as server:
        daemon = watch(server)
        eventually(lambda: "no chat model" in why(daemon), "the reason")
        assert (daemon.status()["verdict"]["finding"], daemon.metrics().one("llm_probes_total")) == (False, 0)


def test_ollama_keeps_the_owner_s_prompt_and_expires_on_time_at_default_settings(watch, home):
    with smol.ollama(home) as server:

        def prompt_seconds(prompt):
            options = {"num_predict": 1, "num_ctx": 2048}
            asked = {"model": "smol", "prompt": prompt, "raw": True, "stream": False, "keep_alive": "10s"}
            return smol.ask(f"{server.url}/api/generate", **asked, options=options)["prompt_eval_duration"]

        def expiries():
            return [each["expires_at"] for each in json.load(get(f"{server.url}/api/ps"))["models"]]

        daemon = watch(server, "--llm.interval", 0.3, mode=None)
        uncached = prompt_seconds(STORY * 8)
        daemon.until(lambda m: m.one("llm_state", state="loaded"))
        time.sleep(3)
        # Ollama counts cached tokens as read, so only the time tells.
        assert prompt_seconds(STORY * 8 + "Then") < uncached / 4
        time.sleep(0.5)
        [expires], seen = expiries(), set()
        eventually(lambda: (seen.update(now := expiries()), not now)[1], "the model to expire", 15)
        assert (seen, daemon.metrics().one("llm_probes_total")) == ({expires}, 0)


def test_ollama_stays_unloaded_is_never_reloaded_and_still_expires(watch, home):
    with smol.ollama(home) as server:

        def use(context=2048):
            options = {"num_predict": 1, "num_ctx": context}
            smol.ask(
                f"{server.url}/api/generate",
                model="smol",
                prompt="Hi",
                stream=False,
                keep_alive="8s",
                options=options,
            )

        def loaded():
            return json.load(get(f"{server.url}/api/ps"))["models"]

        def runners():
            return {child.pid for child in server.children() if child.status() != psutil.STATUS_ZOMBIE}

        daemon = watch(server, "--llm.model", "smol")
        daemon.until(lambda m: m.one("llm_state", state="unloaded"))
        time.sleep(4)
        assert (loaded(), daemon.metrics().one("llm_probes_total")) == ([], 0)
        use()
        first = runners()
        probed(daemon)
        assert agreement(daemon, lambda: (time.sleep(0.5), use())) == pytest.approx(1, abs=0.1)
        assert runners() == first
        eventually(lambda: not loaded(), "the model to expire", 15)
        use(32768)
        first = runners()
        eventually(lambda: "num_ctx" in why(daemon), "the refusal")
        assert runners() == first
        assert sum(daemon.metrics().all("llm_failures_total")) == 0


def test_mlx_lm_server(watch):
    module("mlx_lm")
    folder, port = smol.download(), free_port()
    with smol.running(
        [sys.executable, "-m", "mlx_lm", "server", "--model", folder, "--port", port], port, "/health"
    ) as server:
        daemon = watch(server, "--llm.model", folder, "--llm.tokens", 4, "--llm.timeout", "3m")
        first = probed(daemon)
        assert first.one("llm_info", kind="mlx_lm.server")
        second = probed(daemon, 2)
        print(first.all("llm_prefill_tokens_per_second"), second.all("llm_decode_tokens_per_second"))
        assert second.one("llm_decode_tokens_per_second") > 0
        assert second.all("llm_prefill_tokens_per_second") == []
