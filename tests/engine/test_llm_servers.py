"""What an LLM server's results mean for the verdict, on synthetic readings."""

import socket
from dataclasses import replace

import pytest

from latmond.core.errors import InputError
from latmond.engine.llm_server import likely_device
from latmond.model.llm import (
    Completion,
    LlmError,
    LlmReason,
    LlmState,
    LoadedModel,
    NoChatError,
    ServerStatus,
    Skip,
)
from latmond.model.readings import Quantity as Q
from latmond.model.verdicts import State
from latmond.settings.load import load
from latmond.settings.plan import plan_llms
from tests.support.watched import IDLE, Watched, cpu


@pytest.fixture
def learned():
    harness = Watched()
    assert not harness.poll(200).canaries[0].verdict.provisional
    return harness


def states(snapshot):
    return [view.state for view in snapshot.canaries]


def test_first_token_and_per_token_are_judged_apart_and_our_own_probe_is_no_excuse(learned):
    assert states(learned.poll(10, first=0.6)) == [State.SATURATED, State.HEALTHY]
    assert states(learned.poll(40, rate=15)) == [State.HEALTHY, State.SATURATED]


def test_another_process_is_named(learned):
    diagnosis = learned.poll(10, rate=15, ffmpeg=2).summary.diagnosis
    assert (diagnosis.cause, diagnosis.culprit, diagnosis.expected) == ("contention", "ffmpeg", False)


@pytest.mark.parametrize(
    "how",
    [
        {"rate": 15},
        {"error": LlmError(LlmReason.TIMEOUT, "slow")},
        {"status": ServerStatus("x", LlmState.FULL, skip=Skip("it is full"))},
    ],
)
def test_the_server_s_own_work_is_busy(learned, how):
    summary = learned.poll(10, llama_server=2, **how).summary
    assert (summary.state, summary.finding) == (State.BUSY, False)
    assert "llm-per-token on cpu: " in summary.speed


def test_a_timeout_on_an_idle_server_and_a_stopped_one_are_failing(learned):
    assert states(learned.poll(error=LlmError(LlmReason.TIMEOUT, "hung"))) == [State.FAILING] * 2
    assert states(learned.poll(status=LlmError(LlmReason.UNREACHABLE, "gone"))) == [State.FAILING] * 2
    metrics = learned.metrics()
    assert (metrics.one("llm_reachable"), metrics.one("llm_failures_total", reason="timeout")) == (0, 1)
    assert metrics.all("llm_decode_tokens_per_second") == []
    assert states(learned.poll()) == [State.HEALTHY] * 2


def test_a_verdict_outlasts_a_short_lull_but_is_never_stale(learned):
    unused = ServerStatus("Ollama", LlmState.LOADED, skip=Skip("it is unused", brief=True))
    assert states(learned.poll(2, unused)) == [State.HEALTHY] * 2
    assert states(learned.poll(3, unused)) == [State.PAUSED] * 2
    assert learned.metrics().all("llm_decode_tokens_per_second") == []


def test_a_failed_probe_stands_while_the_model_is_spared_but_a_failed_look_does_not(learned):
    unused = ServerStatus("Ollama", LlmState.LOADED, skip=Skip("it is unused", brief=True))
    learned.poll(error=LlmError(LlmReason.TIMEOUT, "hung"))
    snapshot = learned.poll(10, unused)
    assert (states(snapshot), snapshot.llms[0].why) == ([State.FAILING] * 2, "hung")
    learned.poll(status=LlmError(LlmReason.UNREACHABLE, "gone"))
    assert states(learned.poll(1, unused)) == [State.PAUSED] * 2


def test_another_model_has_its_own_baseline(learned):
    other = ServerStatus("llama-server", LlmState.LOADED, "b1", chosen=LoadedModel("large"))
    assert states(learned.poll(10, other, rate=4)) == [State.LEARNING] * 2
    assert states(learned.poll()) == [State.HEALTHY] * 2


def test_the_duty_budget_spaces_probes():
    harness = Watched(**{"canary.duty": "0.01"})
    assert harness.poll(102).llms[0].probes == 12


def test_a_remote_server_is_not_explained_by_this_host():
    harness = Watched(**{"llm.url": "https://other.example/v1/"})
    harness.poll(200)
    diagnosis = harness.poll(10, rate=15, ffmpeg=2).summary.diagnosis
    assert (harness.target.url, diagnosis.cause, diagnosis.culprit) == (
        "https://other.example",
        "unknown",
        None,
    )


@pytest.mark.parametrize("url", ["https://other.example", "127.0.0.1:8080"])
def test_a_server_s_own_word_that_it_has_other_requests_makes_a_slow_probe_busy(url):
    harness = Watched(**{"llm.url": url})
    harness.poll(200)
    for _ in range(10):  # No sensor sees its process, as on another machine or in a container.
        harness.step(pressure=cpu(), times=2)
        harness.answer(replace(IDLE, running=2), Completion(0.2, 1, 32, 15, 15, 300))
    summary = harness.step(pressure=cpu()).summary
    assert (summary.state, summary.finding) == (State.BUSY, False)


@pytest.mark.parametrize(
    ("host", "local"),
    [
        ("0.0.0.0", True),
        ("[::]", True),
        (socket.gethostname(), True),
        ("localhost", True),
        ("a.example", False),
    ],
)
def test_every_name_for_this_machine_is_local(host, local):
    assert Watched(**{"llm.url": f"http://{host}:8080"}).target.local is local


def gpu(device):
    return Q.DEVICE_INFO, 1, device, "Radeon", "amdgpu", ""


@pytest.mark.parametrize(
    ("readings", "seen", "device"),
    [
        ([], set(), "cpu"),
        ([], {"cpu", "gpu0"}, "gpu0"),
        ([gpu("gpu0"), (Q.PROCESSES_UNREADABLE, 0)], {"gpu0"}, "cpu"),
        ([gpu("gpu0"), (Q.PROCESSES_UNREADABLE, 3)], set(), "gpu0"),
        (
            [
                *map(gpu, ("gpu0", "gpu1")),
                (Q.PROCESS_MEMORY, 9e9, "llama-server", "vram"),
                (Q.PROCESS_ENGINE, 5, "llama-server", "gpu1"),
            ],
            set(),
            "gpu1",
        ),
        (
            [(Q.PROCESS_MEMORY, 9e9, "flm", "npu"), (Q.PROCESS_MEMORY, 9e9, "llama-server", "gtt")],
            set(),
            "gpu0",
        ),
    ],
)
def test_a_server_is_put_on_the_device_that_its_own_processes_use(readings, seen, device):
    values = {}
    for quantity, value, *labels in readings:
        values.setdefault(quantity, {})[tuple(labels)] = value
    assert likely_device(values, ("llama-server",), None, seen) == device


def test_a_passive_server_shows_no_canary_until_it_is_down():
    harness = Watched(**{"llm.mode": "passive"})
    assert (states(harness.poll(3)), harness.poll().llms[0].probes) == ([], 0)
    summary = harness.poll(status=LlmError(LlmReason.UNREACHABLE, "nothing answers")).summary
    assert (summary.state, summary.finding) == (State.FAILING, True)
    assert summary.speed == "An LLM server is failing (llm-server): nothing answers."
    assert (states(harness.poll()), harness.poll().summary.finding) == ([], False)


def test_one_late_answer_is_no_failure_but_two_are(learned):
    late = LlmError(LlmReason.TIMEOUT, "late")
    assert [states(learned.poll(status=late))[0] for _ in range(2)] == [State.HEALTHY, State.FAILING]


def test_a_model_that_does_not_chat_is_no_failure():
    snapshot = Watched().poll(error=NoChatError())
    assert (states(snapshot), snapshot.summary.finding) == ([State.PAUSED] * 2, False)


def test_a_probe_that_times_out_counts_against_the_duty_budget():
    harness = Watched(**{"canary.duty": "0.01"})

    def hang():
        harness.step(times=6)
        return LlmError(LlmReason.TIMEOUT, "hung")

    harness.answer(IDLE, hang)
    assert harness.poll(290).llms[0].probes == 1
    assert harness.poll(10).llms[0].probes > 1


@pytest.mark.parametrize(("kind", "version"), [("llama-swap", ""), ("llama-server", "b7-a")])
def test_llama_cpp_s_prompt_time_is_judged_and_its_build_is_part_of_the_baseline(kind, version):
    harness, completion = Watched(), Completion(0.9, 1, 32, 40, 40, 300, prompt_seconds=0.2, build="b7-a")
    harness.answer(replace(IDLE, kind=kind, version=version), completion)
    first = harness.snapshot.canaries[0].last
    assert (first.latency_seconds, first.runtime) == (0.2, f"{kind} b7-a")


@pytest.mark.parametrize(("given", "seconds"), [("Never", float("inf")), ("5m", 300)])
def test_an_idle_timeout_can_be_never(given, seconds):
    assert Watched(**{"llm.idle_timeout": given}).target.idle_timeout == seconds


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[llm]\nmodel = "m"', "needs llm.url"),
        ('[llm]\nurl = "http://me:hunter2@box"', "no password"),
        ('[llm]\nurl = "ftp://box"', "expected a URL"),
        ('[llm]\nurl = "box"\napi_key_env = "sk-hunter2"', "not the key itself"),
        ('[llm]\nurl = "box"\napi_key = "hunter2"', "did you mean llm.api_key_"),
        ('[[llm]]\nurl = "box"', r"\[\[llms\]\]"),
        ('[[llms]]\nurl = "box:1"\n[[llms]]\nurl = "http://box:1/v1"', "twice"),
        ('[[llms]]\nurl = "a:1"\n[[llms]]\nurl = "b:1"', "give each a `name`"),
        ('[[llms]]\nurl = "a"\nintervall = 5', "did you mean interval"),
    ],
)
def test_wrong_settings_are_named_and_show_no_secret(tmp_path, text, words):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=words) as caught:
        plan_llms(load(tmp_path / "a.toml"))
    assert "hunter2" not in str(caught.value)
