"""When a person is told, on synthetic machines through the real engine."""

from dataclasses import replace

import pytest

from latmond.core.units import GIB, MIB
from latmond.engine.alert_conditions import undecided
from latmond.engine.alerts import AlertTracker
from latmond.engine.inputs import Moment, Polled, StoreChanged
from latmond.model.alerts import HEADROOM, SATURATED, Alert
from latmond.model.llm import LlmFailure, LlmReason
from latmond.model.readings import MemoryUse
from latmond.model.readings import Quantity as Q
from latmond.model.requests import Exit
from latmond.model.verdicts import State
from latmond.store import commands
from tests.engine.test_server_requests import LOADED, Box, partly
from tests.support.engine import probe, sample
from tests.support.recording import Recording
from tests.support.simulator import Load, Machine, Simulator

HALO = Machine("llama-server")
GAME = Load({"game": 1.5}, {"game": 0.9}, queues=(("gpu0", 2, 2, 1),))
BUILD = Load({"cc1plus": 32}, stalled={"cpu": 0.6}, slows=(("cpu", 2, 2, 1),))
HOT = Load(counters={(Q.DEVICE_THROTTLED, "gpu0", "thermal"): 1})
PAIR = [("LatmondSaturated", "began"), ("LatmondSaturated", "ended")]


def listen(harness):
    events = []
    harness.dispatcher.on_alert = events.append
    return events


def told(events):
    return [(event.alert.name, event.change) for event in events]


def simulate(script, until):
    simulator = Simulator(HALO, script)
    events = listen(simulator.harness)
    return simulator.run(until), events


def test_an_incident_is_one_message_after_the_wait_and_one_at_its_end():
    simulator, events = simulate([(100, 400, GAME)], 800)
    assert told(events) == PAIR
    began, ended = (event.alert for event in events)
    assert events[0].timestamp - simulator.epoch == pytest.approx(230, abs=10)
    assert (began.cause, began.culprit, began.incident) == ("contention", "game", simulator.incidents()[0].id)
    assert began.advice.startswith("Stop game")
    assert [began.since - simulator.epoch, ended.ended - simulator.epoch] == pytest.approx([100, 400], abs=12)


@pytest.mark.parametrize(
    ("script", "messages"),
    [
        ([(100, 190, GAME)], []),
        ([(at, at + 20, GAME) for at in range(100, 900, 120)], []),
        ([(at, at + 60, GAME) for at in range(100, 900, 120)], PAIR),
        ([(100, 400, GAME), (400, 700, BUILD)], PAIR),
        ([(100, 300, GAME), (300, 900, GAME + Load(asleep=1)), (900, 930, GAME)], PAIR),
        ([(100, 900, HOT + Load({"llama-server": 1}, {"llama-server": 0.95}))], []),
        ([(100, 900, HOT)], [("LatmondThermalThrottling", "began"), ("LatmondThermalThrottling", "ended")]),
    ],
    ids=[
        "short",
        "blips",
        "every other minute",
        "another cause",
        "a suspend",
        "heat at work",
        "heat at rest",
    ],
)
def test_what_is_told(script, messages):
    assert told(simulate(script, 1300)[1]) == messages


def stalled(share):
    return sample(
        (Q.CPU_CORES, 2), (Q.PRESSURE_RATIO, share, "cpu"), (Q.PROCESS_CPU, 2 * bool(share), "ffmpeg")
    )


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("wait", ["2m", "5s"])
def test_a_restart_neither_repeats_nor_ends_an_alert(tmp_path, how, wait):
    first = Recording(tmp_path, alerts_wait=wait)
    events = listen(first)
    first.step(probe(0.01), 40, pressure=stalled(0))
    first.step(probe(0.03), 40, pressure=stalled(0.9))
    second = Recording(tmp_path, getattr(first, how)(), alerts_wait=wait)
    second.dispatcher.on_alert = events.append
    assert second.metrics().one("alert", alert="LatmondSaturated") == 1
    second.step(probe(0.03), 100, pressure=stalled(0.9))
    assert told(events) == PAIR[:1]
    second.step(probe(0.01), 80, pressure=stalled(0))
    assert told(events) == PAIR
    assert second.metrics().one("alert", alert="LatmondSaturated") == 0


def test_a_pause_does_not_end_an_alert(tmp_path):
    run = Recording(tmp_path)
    events = listen(run)
    run.step(probe(0.01), 200)
    run.step(probe(0.03), 40)
    run.time.offset = commands.set_pause(tmp_path, 1000, "of a test").until - 1000 - run.time.now
    assert run.step(probe(0.03), 190).summary.state == "paused"
    run.step(probe(0.03), 50)
    assert told(events) == PAIR[:1]


def memory(used, available, kills=0):
    readings = (Q.MEMORY_TOTAL, 64 * GIB), (Q.MEMORY_AVAILABLE, available), (Q.OOM_KILLS, kills)
    use = MemoryUse("app", used, None, frozenset({(7, 1.5)}), process="app")
    return sample(*readings, (Q.PROCESS_MEMORY, used, "app", "rss"), uses=[use])


def test_a_leak_that_ends_in_a_kill_is_told_again_only_as_it_gets_worse(tmp_path):
    run = Recording(tmp_path, canary_cpu="off")
    events = listen(run)
    for grown in range(0, 16 * GIB, 8 * MIB):
        run.step(memory=memory(GIB + grown, 16 * GIB - grown))
    run.step(times=80, memory=memory(MIB, 17 * GIB, kills=1))
    worse = "LatmondMemoryExhaustionSoon"
    assert told(events) == [("LatmondMemoryLeak", "began"), (worse, "began"), (worse, "ended")]
    assert (events[1].alert.replaces, events[1].alert.culprit) == ("LatmondMemoryLeak", "app")
    assert events[1].alert.since == events[0].alert.since


def test_a_kill_does_not_wait(tmp_path):
    run = Recording(tmp_path, canary_cpu="off")
    events = listen(run)
    run.step(times=3, memory=memory(30 * GIB, 20 * GIB))
    run.step(memory=memory(MIB, 50 * GIB, kills=1))
    assert told(events) == [("LatmondOomKill", "began")]
    assert "app held 30 GiB" in events[0].alert.summary


def test_an_unclean_reboot_is_one_message_with_what_was_last_seen(tmp_path):
    first = Recording(tmp_path, canary_cpu="off")
    first.step(times=14, memory=memory(50 * GIB, 4 * GIB))
    second = Recording(tmp_path, first.kill(), boot="second", canary_cpu="off")
    [alert] = second.snapshot.alerts
    assert alert.name == "LatmondUncleanReboot"
    assert "4 GiB of memory available. Just before, app held 50 GiB." in alert.summary
    events = listen(second)
    assert second.step(times=70, memory=memory(MIB, 60 * GIB)).alerts == ()
    assert events == []


def test_a_server_that_crashes_and_stays_down_is_one_trouble(tmp_path):
    box = Box(tmp_path)
    events = listen(box)
    box.run(12)
    box.tell(Exit(crashed=True))
    box.status = LlmFailure(LlmReason.UNREACHABLE, "nothing answers")
    box.run(200)
    assert told(events) == [("LatmondServerCrashed", "began")]
    box.status = LOADED
    box.run(80)
    assert told(events)[1:] == [("LatmondServerCrashed", "ended")]


def test_a_model_that_left_the_gpu_is_remembered_across_a_restart(tmp_path):
    before = Box(tmp_path)
    before.status = partly(1)
    before.run(24)
    box = Box(tmp_path, before.stop())
    box.status = partly(0.5)
    box.run(110)
    assert [alert.name for alert in box.snapshot.alerts] == ["LatmondModelOffTheGpu"]
    box.run(40, more=[(Q.PRESSURE_RATIO, 0.9, "cpu"), (Q.PROCESS_CPU, 30, "cc1plus")])
    assert [alert.culprit for alert in box.snapshot.alerts] == [None, "cc1plus"], "it hides no other trouble"


def test_a_failing_sensor_and_store_are_told_after_ten_minutes(tmp_path):
    run = Recording(tmp_path, canary_cpu="off")
    run.dispatcher.apply(StoreChanged(down=True))
    assert run.step(times=118, memory=OSError("gone")).alerts == ()
    found = run.step(times=5, memory=OSError("gone")).alerts
    assert {alert.name for alert in found} == {"LatmondSensorDown", "LatmondStoreDown"}


def kills(count):
    return (Q.MEMORY_TOTAL, 64 * GIB), (Q.MEMORY_AVAILABLE, 30 * GIB), (Q.OOM_KILLS, count)


def test_a_crash_that_is_seen_before_its_kill_is_told_as_the_kill(tmp_path):
    box = Box(tmp_path)
    events = listen(box)
    box.run(12, more=kills(0))
    box.tell(Exit(crashed=True, runner=True))
    box.run(90, more=kills(1))
    assert told(events) == [("LatmondOomKill", "began"), ("LatmondOomKill", "ended")]


def test_a_crash_that_is_seen_after_its_kill_is_part_of_the_shortage(tmp_path):
    box = Box(tmp_path)
    events = listen(box)
    short = (Q.MEMORY_TOTAL, 64 * GIB), (Q.MEMORY_AVAILABLE, 100 * MIB), (Q.OOM_KILLS, 0)
    box.run(60, more=short)
    box.run(3, more=kills(1))
    box.tell(Exit(crashed=True, runner=True))
    box.run(90, more=kills(1))
    assert told(events) == [("LatmondLowHeadroom", "began"), ("LatmondLowHeadroom", "ended")]


def test_a_moment_with_another_cause_is_not_another_trouble():
    def about(rule, group):
        return {rule.name: Alert(rule.name, rule.severity, group, 0, "")}

    tracker, events = AlertTracker(), []
    for now in range(0, 900, 5):
        slow = about(SATURATED, "speed" if 600 <= now < 630 else "memory")
        events += tracker.follow(
            Moment(monotonic=now, wall=now), about(HEADROOM, "memory") | slow, (), wait=120
        )
    assert told(events) == [("LatmondLowHeadroom", "began")]


def test_a_canary_that_never_gets_calm_probes_keeps_no_alert_from_ending(tmp_path):
    run = Recording(tmp_path)
    assert "speed" in undecided(run.step(probe(0.01)), paused=False)
    snapshot = run.step(probe(0.01), 60)
    never_calm = replace(snapshot.canaries[0], state=State.LEARNING)
    assert undecided(replace(snapshot, canaries=(never_calm,)), paused=False) == set()


def test_a_model_is_not_compared_with_its_copy_in_another_server(tmp_path):
    box = Box(tmp_path)
    other = replace(box.server, name="other")
    box.dispatcher.apply(replace(box.engine._config, servers=(box.server, other)))
    box.status = partly(1)
    for _ in range(10):
        box.dispatcher.apply(Polled(other, partly(0.5)))
        box.run(12)
    assert box.snapshot.alerts == ()
