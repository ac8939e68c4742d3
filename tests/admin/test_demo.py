import time
from contextlib import suppress

import psutil
import pytest
from typer.testing import CliRunner

from latmond.admin.demo import stages as demo
from latmond.admin.demo.children import HOG, LEAK, DemoError, child, daemon, stand_in
from latmond.admin.demo.stages import FAST, Narrator, Pace, calm, leak_found, load_blamed
from latmond.cli import app
from latmond.core.errors import InputError
from latmond.core.units import MIB
from latmond.export.status import status_of
from latmond.model.readings import Quantity
from latmond.model.readings import Quantity as Q
from tests.support.engine import EngineHarness, probe, sample


def narrator(bench, step, pace=FAST):
    said = []
    return Narrator(lambda: status_of(step()), lambda *line: said.append(line), pace, bench.time, float), said


def held_back(name):
    return sample((Q.PROCESS_CPU, 0.5, name), (Q.PROCESS_THROTTLED, 0.9, name))


def test_each_change_is_told_once_and_a_stage_lingers():
    bench = EngineHarness()
    teller, said = narrator(bench, lambda: bench.step(probe(0.002)), Pace(1, 1000))
    teller.expect(calm, "learn", 1000)
    assert [kind for kind, _ in said] == ["learning", "healthy", "note"]
    assert bench.time.now > 2000


@pytest.mark.parametrize("seen", [load_blamed, leak_found])
def test_what_the_daemon_does_not_conclude_is_a_miss(seen):
    bench = EngineHarness()
    teller, _ = narrator(bench, lambda: bench.step(probe(0.002)))
    with pytest.raises(
        DemoError, match=r"did not notice within 10 min. Its last verdict was: .* usual speed"
    ):
        teller.expect(seen, "notice", 600)


@pytest.mark.parametrize("culprit", [HOG, "another"])
def test_only_the_demos_own_load_counts(culprit):
    status = status_of(EngineHarness().step(probe(0.002), 20, pressure=held_back(culprit)))
    assert status["verdict"]["diagnosis"]["culprit"] == culprit
    assert (load_blamed(status), calm(status)) == (culprit == HOG, False)


def test_a_miss_is_said_and_exits_with_1(monkeypatch):
    monkeypatch.setattr(demo, "CALM_SECONDS", 0.1)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(app, ["demo", "--fast"])
    assert (result.exit_code, "2/5" in result.output) == (1, False)
    assert "latmond did not learn a baseline within 100 ms" in result.output


def test_it_refuses_a_machine_short_of_memory(monkeypatch):
    monkeypatch.delattr(psutil, "virtual_memory")  # It can fail on macOS 27.
    monkeypatch.setattr(demo, "read_memory", lambda _: {Quantity.MEMORY_AVAILABLE: {(): 600 * MIB}})
    with pytest.raises(InputError, match=r"needs 1\.5 GiB of memory, and 600 MiB is available"):
        demo.run(FAST, print)


def test_a_daemon_that_cannot_start_says_why():
    with (
        pytest.raises(InputError, match=r"did not start: .*interval"),
        stand_in(1) as server,
        daemon(-1, server),
    ):
        pass


def test_the_load_ends_by_itself():
    with child(HOG, 1, 0.1) as process:
        assert process.wait(20) == 0


def test_the_leak_ends_by_itself_within_its_bound():
    with child(LEAK, 64 * MIB, 1) as process:
        watched, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.01)
    assert process.returncode == 0
    assert 24 * MIB < peak < 96 * MIB
