"""How soon the verdict follows a load, and what is kept of it, on the synthetic machine."""

from dataclasses import replace

import pytest

from latmond.core.units import MIB
from latmond.model.records import Kind
from tests.support.days import OWNERS
from tests.support.recording import Recording
from tests.support.simulator import Load, Machine, Simulator

HALO = Machine("llama-server")
ONSET = 302
HOGS = {
    "game": Load({"game": 1.5}, {"game": 0.9}, queues=(("gpu0", 2, 2, 1),)),
    "cc1plus": Load({"cc1plus": 32}, stalled={"cpu": 0.6}, slows=(("cpu", 2, 2, 1),)),
    # The scheduler lets a short probe through half of the time.
    "stress-ng": Load({"stress-ng": 32}, stalled={"cpu": 0.6}, slows=(("cpu", 3, 3, 0.5),)),
}


def saturated(summary):
    return summary.state == "saturated"


@pytest.mark.parametrize("seed", range(3))
def test_the_first_verdict_takes_30_seconds_at_most(seed):
    assert Simulator(HALO, seed=seed).run(40).first(lambda summary: summary.state == "healthy") <= 30


@pytest.mark.parametrize("phase", [0, 1.5, 2.9, 3.2, 4.4])
@pytest.mark.parametrize("hog", HOGS)
def test_a_load_is_named_and_withdrawn_in_seconds_and_is_one_incident_of_its_own_length(hog, phase):
    onset = ONSET + phase
    end = onset + 45
    simulator = Simulator(HALO, [(onset, end, HOGS[hog])], seed=phase).run(end + 60)
    named = simulator.first(lambda summary: saturated(summary) and summary.diagnosis.culprit == hog, onset)
    assert named <= 15
    assert simulator.first(lambda summary: not saturated(summary) or summary.diagnosis.over, end) <= 15
    assert simulator.first(lambda summary: not saturated(summary), end) <= 30
    assert simulator.verdicts[-1][1].state == "healthy"
    [incident] = simulator.incidents()
    assert (incident.cause, incident.culprit) == ("contention", hog)
    times = incident.started - simulator.epoch, incident.ended - simulator.epoch
    assert times == pytest.approx((onset, end), abs=6)


@pytest.mark.parametrize("hog", HOGS)
def test_load_that_comes_and_goes_every_minute_is_one_incident(hog):
    script = [(start, start + 60, HOGS[hog]) for start in range(ONSET, ONSET + 600, 120)]
    simulator = Simulator(HALO, script).run(ONSET + 660)
    [incident] = simulator.incidents()
    assert incident.culprit == hog
    assert incident.ended - incident.started == pytest.approx(540, abs=12)


@pytest.mark.parametrize("cost", [0.015, 0.05, 0.2])
def test_the_duty_budget_holds_over_every_ten_minutes(cost):
    """Bursts keep the probes as hurried as they can be."""
    bursts = [(start, start + 20, hog) for start in range(900, 1700, 45) for hog in HOGS.values()]
    simulator = Simulator(replace(HALO, cost=cost), bursts).run(1700)
    for costs in simulator.costs.values():
        spent = (sum(each for at, each in costs if start <= at < start + 600) for start, _ in costs)
        assert max(spent) <= 0.01 * 600


def restarted(folder, load, *, after, how):
    flags = Simulator.flags(HALO)
    first = Recording(folder, **flags)
    simulator = Simulator(HALO, [(ONSET, 9999, load)], harness=first).run(ONSET + after)
    [before] = simulator.incidents()
    simulator.attach(second := Recording(folder, getattr(first, how)(), **flags))
    simulator.run(simulator.now + 300)
    second.kill()
    return before, simulator.incidents()


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("hog", ["game", "stress-ng"])
def test_a_restart_does_not_split_a_slowdown(tmp_path, hog, how):
    before, [after] = restarted(tmp_path, HOGS[hog], after=100, how=how)
    assert (after.id, after.ended, after.culprit) == (before.id, None, hog)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_restart_does_not_split_a_leak(tmp_path, how):
    before, [after] = restarted(tmp_path, Load(leak=10 * MIB), after=1200, how=how)
    assert (after.kind, after.id, after.ended) == (Kind.LEAK, before.id, None)


VULKAN, ROCM, MAC = OWNERS.values()
GPU_HALVED = (("gpu0", 2.5, 2.5, 1),)


@pytest.mark.parametrize(
    ("machine", "always", "load", "culprit"),
    [
        (MAC.machine, Load(), MAC.answer + MAC.call, None),
        (HALO, Load(), VULKAN.answer + Load({"Discord": 0.4}, charged={"Discord": 0.35}), None),
        (
            ROCM.machine,
            Load({"ComfyUI": 1}, rocm={"ComfyUI": 1, "ollama": 1}),
            Load({"ollama": 0.1}, {"ollama": 0.97}, slows=GPU_HALVED),
            None,
        ),
        (
            HALO,
            Load(),
            Load({"chrome": 1.5}, {"chrome": 0.9, "llama-server": 0.03}, queues=GPU_HALVED),
            "chrome",
        ),
    ],
    ids=["a call on a Mac", "a call on Linux", "an idle spinner", "a browser that fills the GPU"],
)
def test_what_runs_beside_a_server_is_blamed_only_for_its_own_load(machine, always, load, culprit):
    simulator = Simulator(machine, [(0, 300, always), (100, 200, load)]).run(230)
    assert [incident.culprit for incident in simulator.incidents()] == [culprit] * bool(culprit)


def test_a_hog_is_not_blamed_for_the_chat_that_follows_it():
    simulator = Simulator(HALO, [(100, 145, HOGS["game"]), (145, 300, VULKAN.answer)]).run(200)
    assert simulator.first(lambda summary: not saturated(summary), 145) <= 30


def test_the_first_verdict_is_as_quick_while_a_server_works():
    simulator = Simulator(HALO, [(0, 100, VULKAN.answer)]).run(40)
    assert simulator.first(lambda summary: summary.state != "learning" and summary.state != "paused") <= 30


def test_an_alarm_ends_with_its_culprit_although_the_probes_stay_a_little_slow():
    after = Load(slows=(("cpu", 1.45, 1.45, 1),))
    simulator = Simulator(HALO, [(40, 80, HOGS["cc1plus"]), (80, 200, after)]).run(120)
    assert simulator.first(lambda summary: not saturated(summary) or summary.diagnosis.over, 80) <= 15
    assert simulator.first(lambda summary: not saturated(summary), 80) <= 30
