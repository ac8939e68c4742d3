"""Verdicts on an LLM server's real requests, from synthetic records and readings through the real engine."""

from dataclasses import replace

import pytest

from latmond.cli.commands import baseline as baseline_command
from latmond.core.units import GIB
from latmond.engine.inputs import Configured, Polled, Requests
from latmond.model.llm import LlmFailure, LlmReason, LlmState, LoadedModel, ServerStatus
from latmond.model.readings import Quantity as Q
from latmond.model.records import BaselineCommand, Kind
from latmond.model.requests import Exit, ModelLoad, Progress, Request, Software
from latmond.model.verdicts import Cause
from latmond.store import commands
from tests.support.engine import sample
from tests.support.recording import Recording

MODEL = LoadedModel("m")
FIXES = {cause: f"Mend {cause}." for cause in Cause}
LOADED = ServerStatus(
    "llama-server", LlmState.LOADED, models=(MODEL,), processes=("llama-server",), fixes=FIXES
)
DOWN = LlmFailure(LlmReason.UNREACHABLE, "nothing answers")
HALO = "Radeon (Strix Halo)"


class Box(Recording):
    """A Strix Halo with one passive server and no canaries. It is polled every twelfth sample."""

    def __init__(self, folder, after=None, discovered=False, gpu=HALO):
        flags = {"llm.url": "127.0.0.1:8080", "llm.mode": "passive", "canary.cpu": "off"}
        super().__init__(folder, after, **flags)
        config: Configured = self.engine._config
        self.server = replace(config.servers[0], discovered=discovered)
        self.dispatcher.apply(replace(config, servers=(self.server,)))
        self.status, self.gpu, self.samples, self.counters, self.seen = LOADED, gpu, 0, {}, set()

    def run(self, samples, share=0.0, cores=0.0, gtt=20 * GIB, other=None, more=()):
        for _ in range(samples):
            if self.samples % 12 == 0:
                self.dispatcher.apply(Polled(self.server, self.status))
            self.samples += 1
            shares = {"llama-server": share} | (other or {})
            self.counters = {name: self.counters.get(name, 0) + 5 * each for name, each in shares.items()}
            readings = sample(
                (Q.CPU_CORES, 32),
                (Q.DEVICE_INFO, 1, "gpu0", self.gpu, "amdgpu", ""),
                (Q.DEVICE_BUSY, min(1, sum(shares.values())), "gpu0"),
                (Q.PROCESS_CPU, cores, "llama-server"),
                (Q.PROCESS_MEMORY, gtt, "llama-server", "gtt"),
                *((Q.PROCESS_ENGINE, total, name, "gpu0") for name, total in self.counters.items()),
                *more,
            )
            self.seen.add(self.step(memory=readings).summary.state)
        return self.snapshot.summary

    def tell(self, *records, backlog=False):
        self.dispatcher.apply(Requests(self.server, records, backlog))

    def chat(self, turns, ratio=1.0, build="b1", **host):
        for turn in range(turns):
            self.run(3, 0.9, 1, **host)
            depth = 500 + 400 * (turn % 20)
            seconds = ratio * 199 * (0.02 + depth * 2e-6)
            self.tell(
                Request(
                    "m", Software(build), self.time.clock.wall(), depth - 200, 200, 0.4, 200, seconds, depth
                )
            )
        return self.snapshot.summary


@pytest.fixture
def box(tmp_path):
    box = Box(tmp_path)
    assert box.chat(60).state == "healthy"
    return box


def told(summary):
    return summary.state, summary.diagnosis.cause, summary.diagnosis.culprit


def test_a_fault_is_not_hidden_by_the_server_s_own_work_and_expires_with_the_traffic(box):
    summary = box.chat(10, 2)
    assert told(summary) == ("saturated", "unknown", None)
    assert summary.speed.startswith("The LLM server llm is slow")
    assert box.run(130).state == "healthy"
    [incident] = box.snapshot.history.incidents
    assert (incident.subject, incident.ended - incident.started) == ("llm", pytest.approx(135, abs=20))


def test_the_host_explains_slow_requests_for_as_long_as_the_culprit_runs(box):
    assert told(box.chat(10, 2, other={"blender": 0.9})) == ("saturated", "contention", "blender")
    assert box.run(3).state == "healthy"


def test_requests_beside_other_expected_work_are_not_judged(box):
    box.chat(30, 2, other={"ollama": 0.9})
    assert "saturated" not in box.seen


def test_a_slower_build_is_a_regression_until_it_is_accepted(box, tmp_path):
    summary = box.chat(30, 2, build="b2")
    assert (summary.state, summary.finding) == ("healthy", True)
    assert "upgrade" in summary.speed
    commands.apply_command(tmp_path, BaselineCommand("accept"))
    assert not box.chat(30, 2, build="b2").finding


def test_the_usual_speed_survives_a_restart(box, tmp_path):
    assert Box(tmp_path, box.stop()).chat(10, 2).state == "saturated"


def test_a_backlog_teaches_and_raises_nothing(tmp_path):
    box = Box(tmp_path)
    box.run(1)
    usual = Request("m", Software("b1"), None, 300, 200, 0.4, 200, 4.2, 500)
    box.tell(
        *[usual] * 60,
        *[replace(usual, decode_seconds=12)] * 20,
        Progress(1),
        Exit(crashed=True),
        backlog=True,
    )
    assert box.run(100).state == "healthy"
    assert box.snapshot.llms[0].speeds["m"].usual_tokens_per_second == pytest.approx(199 / 4.2, rel=0.05)
    assert not box.snapshot.history.incidents


def partly(ratio):
    return replace(LOADED, models=(replace(MODEL, gpu_ratio=ratio),))


@pytest.mark.parametrize(
    ("gpu", "status", "use", "found"),
    [
        (HALO, LOADED, {"cores": 14}, True),
        (HALO, partly(0.6), {"cores": 14, "share": 0.3}, True),
        (HALO, partly(0), {"cores": 14, "gtt": 0}, True),
        (HALO, partly(0.6), {}, False),
        (HALO, LOADED, {"cores": 14, "share": 0.3}, False),
        (HALO, LOADED, {"cores": 14, "gtt": 0}, False),
        (HALO, LOADED, {"cores": 1}, False),
        (HALO, replace(LOADED, state=LlmState.LOADING), {"cores": 14}, False),
        ("Radeon (Renoir)", partly(0), {"cores": 14, "gtt": 0}, False),
    ],
)
def test_work_on_the_cpu_is_told_from_the_first_day_unless_it_is_meant(tmp_path, gpu, status, use, found):
    box = Box(tmp_path, gpu=gpu)
    box.status = status
    summary = box.run(12, **use)
    assert summary.finding is found
    if found:
        assert (summary.diagnosis.cause, summary.diagnosis.advice) == ("on_cpu", "Mend on_cpu.")
        assert not box.run(130).finding


def test_a_request_that_stands_still_is_stuck_and_a_long_one_is_not(box):
    box.tell(Progress(1))
    assert not box.run(600, 0.9, 1).finding
    assert told(box.run(70, 0, 1)) == ("saturated", "stuck", None)
    box.tell(Progress(0))
    assert not box.run(1).finding


def test_a_load_is_stuck_only_once_its_memory_stands_still(tmp_path):
    box = Box(tmp_path)
    box.status = replace(LOADED, state=LlmState.LOADING, models=())
    for step in range(40):
        assert not box.run(10, cores=1, gtt=step * GIB).finding
    assert "still loading" in box.run(200, cores=1, gtt=40 * GIB).speed


@pytest.mark.parametrize(("grows", "found"), [(700, True), (0, False)])
def test_reloads_are_seen_in_the_polls_and_an_idle_timer_s_are_no_fault(tmp_path, grows, found):
    box = Box(tmp_path)
    for turn in range(12):
        box.status = replace(
            LOADED, models=(replace(MODEL, context=8192 + grows * turn, expires=box.time.clock.wall() + 300),)
        )
        box.run(48, 0.5, 1)
        if not grows:
            box.status = replace(LOADED, state=LlmState.UNLOADED, models=())
            box.run(24)
    assert ("saturated" in box.seen) is found
    assert box.snapshot.llms[0].speeds["m"].loads == 11


@pytest.mark.parametrize(("crashed", "state"), [(True, "failing"), (False, "paused")])
def test_a_discovered_server_fails_only_by_crashing(tmp_path, crashed, state, logged):
    box = Box(tmp_path, discovered=True)
    box.run(12)
    box.tell(Exit(crashed))
    box.status = DOWN
    assert box.run(12).state == state
    box.status = LOADED
    assert not box.run(12).finding
    view = box.snapshot.llms[0]
    assert (view.crashes, view.restarts) == (crashed, 1)
    assert ("server crashed" in [line["event"] for line in logged]) is crashed


def test_a_runner_s_crashes_are_counted_in_one_incident(box, tmp_path):
    for _ in range(3):
        box.tell(Exit(crashed=True, runner=True), ModelLoad("m"))
        box.run(2)
    assert [(each.kind, each.peak) for each in commands.incidents(tmp_path)] == [(Kind.SERVER_CRASH, 3)]


def test_baseline_accept_says_that_it_ends_a_slowdown_of_requests(box, tmp_path, capsys, monkeypatch):
    box.chat(30)
    box.chat(8, ratio=2)
    records = box.engine._requests.changed({})
    monkeypatch.setattr(baseline_command, "_apply", lambda *_: records)
    monkeypatch.setattr(baseline_command, "stored_folder", lambda *_: tmp_path)
    for running, said in [(True, "Accepted: m on llm was slow."), (False, "Nothing is slower")]:
        monkeypatch.setattr("latmond.store.lock.in_use", lambda _, running=running: running)
        baseline_command.accept()
        assert said in capsys.readouterr().out
    other = replace(records[0], conditions=replace(records[0].conditions, recipe="n"))
    assert baseline_command._current([*records, other]) == [*records, other]
