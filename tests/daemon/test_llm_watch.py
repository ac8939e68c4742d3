"""A watched server's polls and its end, with a synthetic server."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from latmond.daemon import llm_watch
from latmond.daemon.llm_servers import CRASHED_INTERVALS, LlmServers
from latmond.engine.inputs import Requests
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmState, ServerStatus
from latmond.model.requests import Request
from latmond.settings.load import load


@pytest.fixture
def dispatcher():
    return Mock(sources={}, urls={})


@pytest.mark.parametrize("log_gives_speeds", [False, True])
def test_requests_from_routes_count_only_while_no_log_gives_speeds(dispatcher, monkeypatch, log_gives_speeds):
    status = ServerStatus("vLLM", LlmState.LOADED, records=(Request("m"),))
    monkeypatch.setattr(llm_watch, "poll", lambda *_: asyncio.sleep(0, status))
    watch = llm_watch.ServerWatch(LlmTarget("llm", "http://127.0.0.1:1"), dispatcher, None)
    watch.follower = SimpleNamespace(
        gives_speeds=log_gives_speeds, log="log", reader=SimpleNamespace(error="")
    )
    asyncio.run(watch.poll(asyncio.Lock()))
    told = [call.args[0] for call in dispatcher.apply.call_args_list]
    assert told == ([] if log_gives_speeds else [Requests(watch.planned, status.records, False)])


def test_a_crashed_server_that_was_only_found_is_dropped_in_the_end(dispatcher):
    servers = LlmServers(dispatcher, Mock(), asyncio.Lock(), asyncio.Event(), Mock())
    servers.configure(load().settings, [], list)
    watch = servers._watches["ollama"] = llm_watch.ServerWatch(
        LlmTarget.found("ollama", "", 60), dispatcher, None
    )
    watch.crashed_at = 0.0
    for now, left in [(60 * CRASHED_INTERVALS - 1, ["server ollama"]), (60 * CRASHED_INTERVALS, [])]:
        dispatcher.clock.monotonic.return_value = now
        asyncio.run(servers._look())
        assert list(servers.jobs()) == left
    dispatcher.apply.assert_called_once_with([])
