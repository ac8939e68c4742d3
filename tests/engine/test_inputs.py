"""The engine's inputs are values: they can be stored, hold no secret, and alone decide what it says."""

import pickle

import pytest

from latmond.engine.engine import Engine
from latmond.engine.inputs import Command, Tick
from latmond.export.metrics.prometheus import encode
from latmond.export.status import status_of
from latmond.model.llm import LlmError, LlmReason
from latmond.model.records import Pause
from tests.support.engine import EngineHarness, probe
from tests.support.watched import Watched, cpu


@pytest.fixture
def played(monkeypatch):
    """A slowdown beside a probed server, with each input and the events that it gave."""
    calls, apply = [], Engine.apply

    def recorded(self, at, given):
        calls.append((at, given, events := apply(self, at, given)))
        return events

    monkeypatch.setattr(Engine, "apply", recorded)
    monkeypatch.setenv("KEY", "a-secret-key")
    harness = Watched(**{"canary.cpu": "numpy", "llm.api_key_env": "KEY", "llm.url": "127.0.0.1:8123"})
    for latency in [0.004] * 40 + [0.02] * 15:
        harness.step(probe(latency), pressure=cpu())
        harness.poll()
    monkeypatch.setattr(Engine, "apply", apply)
    return harness, calls


def test_stored_inputs_give_the_same_events(played):
    _, calls = played
    (at, first, _), *later = pickle.loads(pickle.dumps(calls))
    engine = Engine(at, first)
    assert [engine.apply(at, given) for at, given, _ in later] == [events for *_, events in calls[1:]]
    assert any(event.incident for *_, events in later for event in events)


def test_no_input_holds_a_key_or_a_url(played):
    written = repr([given for _, given, _ in played[1]])
    assert "ServerProbed" in written
    assert "a-secret-key" not in written
    assert ":8123" not in written


def test_reading_changes_nothing(played):
    harness, _ = played
    engine = harness.engine
    before = pickle.dumps(engine)
    encode(harness.snapshot)
    status_of(harness.snapshot)
    engine.baseline_records({})
    engine.leak_records()
    engine.heartbeat("boot", stopped=False)
    engine.is_due(harness.target.planned(), harness.time.now)
    for canary in harness.plan:
        engine.skip_reason(canary.planned())
    assert pickle.dumps(engine) == before


def test_a_stall_of_the_daemon_is_no_fault_of_its_sensors_or_canaries(logged):
    harness = EngineHarness()
    harness.step(probe(0.004), 30, pressure=cpu())
    logged.clear()
    harness.time.now += 600
    harness.dispatcher.on_gap()
    assert not harness.step(probe(0.004), pressure=cpu()).history.incidents
    assert logged == []


def test_nothing_begins_after_the_stop(played):
    harness, _ = played
    assert harness.dispatcher.apply(Command("stop"))
    assert harness.dispatcher.apply(Tick()) == []


def test_a_paused_server_counts_no_failed_canary():
    harness = Watched()
    harness.dispatcher.apply(Command(Pause("me", 2e9, "asked")))
    found = harness.poll(3, status=LlmError(LlmReason.UNREACHABLE, "down"))
    assert [view.runs for view in found.canaries] == [0, 0]
