"""What an LLM server's results mean for the verdict, on synthetic readings."""

import pytest

from latmond.core.errors import InputError
from latmond.core.llm import UNUSED, Completion, LlmError, LlmReason, LlmState, LoadedModel, Look
from latmond.core.readings import Quantity as Q
from latmond.core.verdicts import State
from latmond.settings.load import load
from latmond.settings.plan import plan_llms
from tests.support.bench import Bench, sample

MODEL = LoadedModel("m")
IDLE = Look("llama-server", LlmState.LOADED, "b1", (MODEL,), running=0, chosen=MODEL)


def cpu(**cores):
    return sample(
        (Q.CPU_CORES, 4),
        (Q.PRESSURE_RATIO, 0.2 * bool(cores), "cpu"),
        *((Q.PROCESS_CPU, n, name.replace("_", "-")) for name, n in cores.items()),
    )


class Watched(Bench):
    def __init__(self, **flags):
        super().__init__()
        loaded = load(flags={"llm.url": "127.0.0.1:8080", "llm.interval": "10", "canary.duty": "1"} | flags)
        [self.target], self.plan = plan_llms(loaded), {}
        self.engine.configure(loaded.settings, {}, ["pressure"], [self.target])

    def visit(self, times=1, look=IDLE, first=0.2, rate=40, error=None, **other):
        """Two samples each: one that holds our probe's own work, and one that does not."""
        board = self.engine.llms
        for _ in range(times):
            self.step(pressure=cpu(**other))
            board.on_look(self.target, look)
            if board.is_due(self.target) and getattr(look, "chosen", None) and board.begin(self.target):
                board.end(self.target, error or Completion(first, 1, 32, rate, rate, 300))
            found = self.step(pressure=cpu(**{"llama_server": 2} | other))
        return found


@pytest.fixture
def learned():
    bench = Watched()
    assert not bench.visit(200).canaries[0].verdict.provisional
    return bench


def states(snapshot):
    return [view.state for view in snapshot.canaries]


def test_first_token_and_per_token_are_judged_apart_and_our_own_probe_is_no_excuse(learned):
    assert states(learned.visit(10, first=0.6)) == [State.SATURATED, State.HEALTHY]
    assert states(learned.visit(40, rate=15)) == [State.HEALTHY, State.SATURATED]


def test_another_process_is_named(learned):
    diagnosis = learned.visit(10, rate=15, ffmpeg=2).summary.diagnosis
    assert (diagnosis.cause, diagnosis.culprit, diagnosis.expected) == ("contention", "ffmpeg", False)


@pytest.mark.parametrize(
    "how",
    [
        {"rate": 15},
        {"error": LlmError(LlmReason.TIMEOUT, "slow")},
        {"look": Look("x", LlmState.FULL, why_not="it is full")},
    ],
)
def test_the_server_s_own_work_is_busy(learned, how):
    summary = learned.visit(10, llama_server=2, **how).summary
    assert (summary.state, summary.finding) == (State.BUSY, False)
    assert "llm-per-token on cpu: " in summary.speed


def test_a_timeout_on_an_idle_server_and_a_stopped_one_are_failing(learned):
    assert states(learned.visit(error=LlmError(LlmReason.TIMEOUT, "hung"))) == [State.FAILING] * 2
    assert states(learned.visit(look=LlmError(LlmReason.UNREACHABLE, "gone"))) == [State.FAILING] * 2
    metrics = learned.metrics()
    assert (metrics.one("llm_reachable"), metrics.one("llm_failures_total", reason="timeout")) == (0, 1)
    assert metrics.all("llm_decode_tokens_per_second") == []
    assert states(learned.visit()) == [State.HEALTHY] * 2


def test_a_verdict_outlasts_a_short_lull_but_is_never_stale(learned):
    unused = Look("Ollama", LlmState.LOADED, why_not=UNUSED)
    assert states(learned.visit(2, unused)) == [State.HEALTHY] * 2
    assert states(learned.visit(3, unused)) == [State.PAUSED] * 2
    assert learned.metrics().all("llm_decode_tokens_per_second") == []


def test_a_failed_probe_stands_while_the_model_is_spared_but_a_failed_look_does_not(learned):
    unused = Look("Ollama", LlmState.LOADED, why_not=UNUSED)
    learned.visit(error=LlmError(LlmReason.TIMEOUT, "hung"))
    snapshot = learned.visit(10, unused)
    assert (states(snapshot), snapshot.llms[0].why) == ([State.FAILING] * 2, "hung")
    learned.visit(look=LlmError(LlmReason.UNREACHABLE, "gone"))
    assert states(learned.visit(1, unused)) == [State.PAUSED] * 2


def test_another_model_has_its_own_baseline(learned):
    other = Look("llama-server", LlmState.LOADED, "b1", chosen=LoadedModel("large"))
    assert states(learned.visit(10, other, rate=4)) == [State.LEARNING] * 2
    assert states(learned.visit()) == [State.HEALTHY] * 2


def test_the_duty_budget_spaces_probes():
    bench = Watched(**{"canary.duty": "0.01"})
    assert bench.visit(102).llms[0].probes == 12


def test_a_remote_server_is_not_explained_by_this_host():
    bench = Watched(**{"llm.url": "https://other.example/v1/"})
    bench.visit(200)
    diagnosis = bench.visit(10, rate=15, ffmpeg=2).summary.diagnosis
    assert (bench.target.url, diagnosis.cause, diagnosis.culprit) == (
        "https://other.example",
        "unknown",
        None,
    )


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
