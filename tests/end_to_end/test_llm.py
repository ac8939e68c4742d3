"""The real daemon and its commands, on synthetic servers."""

import asyncio
import json

import pytest

from latmond.admin.doctor.llm import examine_llms
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmMode
from tests.support.daemon import get, latmond
from tests.support.llm import llama_server, ollama, serving, tokens
from tests.support.procfs import small_host

NAME = '<i>"m"\x1b[2J'


def test_one_server_is_probed_and_another_only_watched(start, tmp_path):
    routes = llama_server() | {
        "/v1/models": {"data": [{"id": NAME}]},
        "/v1/chat/completions": tokens(4, 0.005),
    }
    with serving(routes) as active, serving(ollama()) as passive:
        (config := tmp_path / "a.toml").write_text(
            f'[llm]\nurl = "{active.url}/v1"\nmode = "active"\ninterval = 0.05\ntokens = 4\n'
            '[canary]\ncpu = "off"\n'
            f'[[llms]]\nname = "quiet"\nurl = "{passive.url}"\nmode = "passive"\ninterval = 0.1\n'
        )
        env = {"LATMOND_LLM_API_KEY": "hunter2"}
        daemon = start("--config", config, env=env)
        metrics = daemon.until(
            lambda m: (
                m.one("llm_time_to_first_token_seconds_count", server="llm") and m.all("llm_model_gpu_ratio")
            )
        )
        assert 0 < metrics.one("llm_decode_tokens_per_second", server="llm") < 1e4
        assert metrics.one("llm_model_gpu_ratio", server="quiet", model="m:latest") == 0.75
        assert len(metrics.all("saturation_state", state="healthy")) == 2
        shown = [
            latmond("status", "--url", daemon.url).stdout,
            latmond("config", "show", "--json", "--config", config, env=env).stdout,
            doctor := latmond("doctor", "--json", "--config", config, env=env).stdout,
            get(daemon.url).read().decode(),
            daemon.log_file.read_text(),
        ]
        assert not [text for text in shown if not text or "hunter2" in text or "\x1b" in text]
        assert "Each probe of llm (llama-server) could push" in str(json.loads(doctor)["findings"])
        assert ("&lt;i&gt;" in shown[3], "<i>" in shown[3], "75% on GPU" in " ".join(shown[0].split())) == (
            True,
            False,
            True,
        )
    assert (passive.posts(), active.posts()[0]["model"]) == ([], NAME)
    assert not any("Authorization" in headers for *_, headers in passive.asked)
    daemon.until(
        lambda m: m.all("llm_reachable") == [0, 0] and m.all("saturation_state", state="failing") == [1] * 3
    )
    assert sorted(line["server"] for line in daemon.logged("server unreachable")) == ["llm", "quiet"]


@pytest.mark.parametrize(
    ("options", "words"), [({"model": "typo"}, "typo is not loaded"), ({}, "set `num_ctx`")]
)
def test_doctor_says_why_nothing_is_probed(options, words):
    with serving(ollama(context=8192)) as fake:
        _, findings = asyncio.run(examine_llms([LlmTarget("llm", fake.url, mode=LlmMode.ACTIVE, **options)]))
    assert (words in findings[0].cause, fake.posts()) == (True, [])


@pytest.fixture
def watch(start, tmp_path):
    """On a synthetic host, so that the real one's load is no finding."""
    small_host(tmp_path / "host")
    quiet = [
        "--path.procfs",
        tmp_path / "host/proc",
        "--path.sysfs",
        tmp_path / "host/sys",
        "--canary.cpu",
        "off",
    ]
    return lambda fake, *flags: start("--llm.url", fake.url, "--llm.interval", 0.1, *quiet, *flags)


def test_a_passive_server_that_stops_is_a_finding_and_an_incident(watch):
    with serving(ollama()) as fake:
        daemon = watch(fake, "--llm.mode", "passive")
        daemon.until(lambda m: m.one("llm_reachable"))
        assert latmond("status", "--url", daemon.url).returncode == 0
    daemon.until(lambda m: m.one("host_state", state="failing"))
    done = latmond("status", "--url", daemon.url)
    assert (done.returncode, f"The server llm at {fake.url} is failing" in done.stdout) == (1, True)
    assert [each["kind"] for each in daemon.status()["incidents"]] == ["canary_failure"]


def test_by_default_status_says_why_a_server_is_not_probed_and_what_would_allow_it(watch):
    with serving(ollama()) as fake:
        daemon = watch(fake)
        daemon.until(lambda m: m.one("llm_info", mode="auto"))
        done = latmond("status", "--url", daemon.url)
    shown = " ".join(done.stdout.split())
    assert "The server llm is not probed, because a probe would replace the prompt" in shown
    assert (done.returncode, "set the server's `mode` to `active`" in shown, fake.posts()) == (0, True, [])
