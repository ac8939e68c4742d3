"""A synthetic host on a synthetic clock, seen through the real quick samples and the real engine."""

import os
import random

import pytest

from latmond.core.units import GIB, MIB
from latmond.engine.inputs import RoomSampled, Tick
from latmond.model.events import Change
from latmond.model.readings import Quantity, value_of
from latmond.model.records import Kind
from latmond.sensors.host.headroom import HeadroomWatch
from latmond.sensors.host.memory import ProcfsMemorySensor
from tests.support.engine import EngineHarness
from tests.support.procfs import TICKS, small_host
from tests.support.strix_halo import strix_halo

PID, UPTIME = 4000, 100_000
SEEDS = (1, 2)


class Scene:
    """One process grows below one limit, from second 0. That falls anywhere between two calm samples."""

    def __init__(self, folder, seed, limit="host", room=60 * GIB, name="hog", *, young=True, arguments=()):
        self.host = strix_halo(folder) if limit == "gpu" else small_host(folder)
        self.host.write = self._write
        self.limit, self.room, self.name, self.young, self.arguments = limit, room, name, young, arguments
        self.random, self.mapped = random.Random(seed), 0
        self.harness = EngineHarness(canary_cpu="off")
        self.watch = HeadroomWatch(self.host.options(), ["llama-server"], 5)
        self.now = -10 - self.random.uniform(0, 5)
        self.warnings, self.changes, self.available, self.inputs = {}, [], {}, 0
        self.host.write("proc/uptime", f"{UPTIME} 0\n")
        self._started = False
        self._hold(0)
        self.harness.step(memory=ProcfsMemorySensor(self.host.options()).read(0))

    def file(self, size, name="model.gguf"):
        with (path := self.host.root / name).open("wb") as file:
            file.truncate(size)  # Sparse.
        return path

    def _write(self, path, content):
        """Nothing reads meanwhile, and renaming a file over another waits for the disk."""
        (target := self.host.root / path).parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        target.write_bytes(os.fsencode(content))

    def _hold(self, size):
        host, size, noise = self.host, int(size), int(self.random.gauss(0, 20 * MIB))
        room = self.room - size if self.limit == "host" else 110 * GIB - size
        host.memory(total=124 * GIB, available=max(room + noise, 0), swap_total=0, swap_used=0)
        if self.limit == "gpu":
            host.gpu_memory(gtt=25 * GIB + size, gtt_limit=25 * GIB + self.room, vram=512 * MIB)
        if self.young and self.now < 0:
            return
        if self.limit == "cgroup":
            host.cgroup("/own", limit=self.room, used=size)
        if not self._started:
            group, started = "/own" if self.limit == "cgroup" else "/", (UPTIME - 5) * TICKS * self.young
            host.process(PID, self.name, [self.name, *self.arguments], cgroup=group, started=started)
            self._started = True
        if self.limit == "gpu":
            host.gpu_client(PID, 99, gtt=size)
        rows = {
            "RssAnon": 0 if self.limit == "gpu" else size,
            "RssFile": self.mapped,
            "RssShmem": 0,
            "VmSwap": 0,
        }
        host.write(f"proc/{PID}/status", "".join(f"{row}:\t{n // 1024} kB\n" for row, n in rows.items()))

    def play(self, size_at, until):
        time = self.harness.time
        while self.now < until:
            self._hold(size_at(self.now) if self.now >= 0 else 0)
            if samples := self.watch.read(time.now):
                self.inputs += 1
                self.apply(RoomSampled(samples))
            wait = self.watch.wait + self.random.uniform(0, 0.05)
            self.now, time.now = self.now + wait, time.now + wait
        return self

    def apply(self, given):
        events = self.harness.dispatcher.apply(given)
        self.changes += [
            e.change for e in events if e.finding.topic is Kind.LEAK and e.change != Change.MEASURED
        ]
        self.available[self.now] = value_of(self.harness.snapshot.values, Quantity.MEMORY_AVAILABLE)
        for view in self.harness.snapshot.leaks:
            if view.collapsing:
                self.warnings[self.now] = view


def ramp(rate, most):
    return lambda at: min(rate * at, most)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("young", [True, False])
@pytest.mark.parametrize(("limit", "room"), [("host", 60 * GIB), ("cgroup", 200 * MIB), ("gpu", 40 * GIB)])
def test_a_runaway_is_named_ten_seconds_ahead_and_withdrawn_when_it_stops(tmp_path, seed, young, limit, room):
    scene = Scene(tmp_path, seed, limit, room, young=young).play(ramp(room / 30, 0.8 * room), 32)
    at, view = min(scene.warnings.items())
    assert at <= 20
    assert view.subject == "hog"
    assert view.verdict.leaking
    assert at + view.verdict.exhaustion_seconds == pytest.approx(30, abs=1.5)
    assert 24 <= max(scene.warnings) <= 28
    assert scene.changes == [Change.BEGAN, Change.ENDED]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pause", [2, 5, 7.5])
@pytest.mark.parametrize(("limit", "room"), [("host", 60 * GIB), ("cgroup", 500 * MIB)])
def test_growth_in_steps_is_one_warning(tmp_path, seed, pause, limit, room):
    step = room / (30 / pause + 0.9)  # The one at second 30 would not fit.
    scene = Scene(tmp_path, seed, limit, room, young=False).play(lambda at: step * (1 + at // pause), 29)
    assert min(scene.warnings) <= 20
    assert scene.changes == [Change.BEGAN]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("known_by", ["command line", "mapping", "being a young server"])
def test_loading_a_model_that_fits_is_no_warning(tmp_path, seed, known_by):
    chance = random.Random(seed)
    rate, room = (
        [(0.5, 70), (5, 70), (2, 70), (5, 110)][seed]
        if seed < 4
        else (chance.uniform(0.5, 5), chance.randint(70, 110))
    )
    name = "llama-server" if known_by == "being a young server" else "loader"
    scene = Scene(tmp_path, seed, "gpu" if seed % 4 == 2 else "host", room * GIB, name)
    shards = [scene.file(20 * GIB, f"model-0000{n}-of-00003.gguf") for n in (1, 2, 3)]
    if known_by == "command line":
        scene.arguments = [f"--model={shards[0]}"]
    elif known_by == "mapping":
        scene.host.write(f"proc/{PID}/maps", f"7f00-7fff r--s 00000000 08:01 12   {shards[1]}\n")
    scene.play(ramp(rate * GIB, 64 * GIB), 64 / rate + 3)  # With its context.
    assert not scene.warnings


def test_a_new_cgroups_first_step_counts(tmp_path):
    scene = Scene(tmp_path, 0, "cgroup", 490 * MIB).play(lambda at: 100 * MIB * (1 + at // 8), 20)
    assert scene.changes == [Change.BEGAN]


def test_two_steps_are_no_warning(tmp_path):
    assert not Scene(tmp_path, 0).play(lambda at: 25 * GIB * (1 + (at > 12)), 20).warnings


def test_the_same_growth_with_no_model_to_explain_it_is_a_warning(tmp_path):
    assert Scene(tmp_path, 0, room=70 * GIB).play(ramp(2 * GIB, 64 * GIB), 35).warnings


@pytest.mark.parametrize(("model", "room"), [(90, 60), (10, 60)], ids=["too large", "outgrown"])
def test_a_model_excuses_only_growth_that_fits_and_that_it_explains(tmp_path, model, room):
    scene = Scene(tmp_path, 0, room=room * GIB, name="llama-server")
    scene.arguments = ["-m", str(scene.file(model * GIB))]
    assert min(scene.play(ramp(2 * GIB, 50 * GIB), 25).warnings) <= 20


def test_a_model_that_was_mapped_long_ago_excuses_nothing(tmp_path):
    scene = Scene(tmp_path, 0, name="llama-server", young=False)
    scene.host.write(f"proc/{PID}/maps", f"7f00-7fff r--s 00000000 08:01 12   {scene.file(55 * GIB)}\n")
    assert min(scene.play(ramp(2 * GIB, 50 * GIB), 25).warnings) <= 20


@pytest.mark.parametrize("seed", range(4))
def test_a_burst_and_then_a_trickle_is_no_warning(tmp_path, seed):
    seconds, room = random.Random(seed).uniform(0.5, 6), 4 * GIB
    scene = Scene(tmp_path, seed, "cgroup", room, young=seed % 2)
    assert not scene.play(lambda at: 0.7 * room * min(at / seconds, 1) + 2 * MIB * at, 25).warnings


def test_a_fall_that_no_process_accounts_for_blames_none(tmp_path):
    scene = Scene(tmp_path, 0)
    hold = scene._hold

    def hidden(size):
        scene.room = 60 * GIB - int(size)
        hold(size / 100)

    scene._hold = hidden
    assert scene.play(ramp(2 * GIB, 50 * GIB), 25).inputs > 30
    assert not scene.warnings


@pytest.mark.parametrize("seed", SEEDS)
def test_available_memory_follows_a_fall_of_nine_seconds(tmp_path, seed):
    scene = Scene(tmp_path, seed, room=29 * GIB).play(ramp(26.5 * GIB / 9, 26.5 * GIB), 10)
    during = {at: size for at, size in scene.available.items() if at < 9}
    assert len(during) >= 7
    assert all(size / GIB == pytest.approx(29 - at * 26.5 / 9, abs=0.2) for at, size in during.items())


def test_calm_memory_reaches_the_engine_never_and_is_read_more_often_when_short(tmp_path):
    roomy, short = (Scene(tmp_path / str(n), 0, room=n * GIB).play(lambda _: 0, 60) for n in (60, 10))
    assert roomy.inputs == 0
    assert (roomy.watch.wait, short.watch.wait) == (5, pytest.approx(2.5, abs=0.1))


def test_a_warning_ends_when_the_looks_stop(tmp_path):
    scene = Scene(tmp_path, 0).play(ramp(2 * GIB, 50 * GIB), 20)
    scene.harness.time.now += 11
    scene.apply(Tick())
    assert scene.changes == [Change.BEGAN, Change.ENDED]
