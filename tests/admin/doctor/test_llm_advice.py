import asyncio

import pytest

from latmond.admin.doctor.llm import examine_llms
from latmond.cli.commands.doctor import _slow_models
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmMode
from latmond.settings.load import load
from tests.support.llm import llama_server, serving


def fixes(routes, **options):
    with serving(routes) as fake:
        return [each.fix for each in asyncio.run(examine_llms([LlmTarget("llm", fake.url, **options)]))[1]]


def test_a_refused_key_is_not_a_stopped_server():
    assert ["api_key_file" in fix for fix in fixes({"/v1/models": (401, {})})] == [True]


@pytest.mark.parametrize(("mode", "fix"), [("auto", "idle_timeout = never"), ("active", "If that hurts")])
def test_doctor_explains_and_restarts_no_sleep_timer(mode, fix):
    with serving(llama_server()) as fake:
        _, [finding, source] = asyncio.run(examine_llms([LlmTarget("llm", fake.url, mode=LlmMode(mode))]))
    assert "--log-file" in source.fix
    assert fix in finding.fix
    assert not {"/slots", "/metrics"} & {path for _, path, _, _ in fake.asked}


@pytest.mark.parametrize(("speed", "notes"), [(8, 1), (30, 0), ("fast", 0)])
def test_a_model_that_the_daemon_finds_far_too_slow_gets_a_note(speed, notes):
    row = {"model": "m", "shallow_tokens_per_second": speed, "memory_bytes": 5e9}
    status = {
        "verdict": {},
        "devices": [{"device": "gpu0", "model": "Radeon (Strix Halo)"}],
        "llms": [{"server": "llm", "device": "gpu0", "speeds": [row]}],
    }
    with serving({"/api/status": status}) as fake:
        found = _slow_models(load(flags={"web.listen_address": fake.url.removeprefix("http://")}))
    assert [(each["severity"], each["cause"][:8]) for each in found] == [("note", "m on llm")] * notes
