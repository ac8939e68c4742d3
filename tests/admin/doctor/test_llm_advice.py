import asyncio

import pytest

from latmond.admin.doctor.llm import examine_llms
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmMode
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
