import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from latmond.model.readings import MemoryUse
from latmond.model.records import MAX_INCIDENTS, BaselineCommand, Incident, Kind
from latmond.model.verdicts import State
from latmond.store import commands, database
from latmond.store.database import FILE_NAME, FORMAT, StoreError
from latmond.store.lock import InUseError
from tests.support.engine import probe, sample
from tests.support.recording import Recording

CALM, SLOW = probe(0.01), probe(0.03)


def run_sql(folder, script):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        db.executescript(script)


def scribble(folder):
    with (folder / FILE_NAME).open("r+b") as file:
        file.seek(4096)
        file.write(random.Random(0).randbytes(20_000))


def garble_schema(folder):
    path = folder / FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE leaks", b"CREATE \xff\xfe\xfd\xfc\xfb leaks"))


def restore_dump(folder, name):
    run_sql(folder, Path(__file__).with_name(name).read_text(encoding="utf-8"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


DAMAGE = {
    "text": (lambda folder: (folder / FILE_NAME).write_text("my notes\n" * 99), "is damaged"),
    "pages": (scribble, "is damaged"),
    "cut": (lambda f: (f / FILE_NAME).write_bytes((f / FILE_NAME).read_bytes()[:9000]), "is damaged"),
    "cut in its header": (lambda folder: os.truncate(folder / FILE_NAME, 50), "is damaged"),
    "one byte": (lambda folder: os.truncate(folder / FILE_NAME, 1), "is damaged"),
    "schema": (garble_schema, "is damaged"),
    "foreign": (lambda folder: run_sql(folder, "PRAGMA application_id = 5"), "not latmond's"),
    "newer": (lambda folder: run_sql(folder, f"PRAGMA user_version = {FORMAT + 1}"), "a newer latmond"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_is_reported_and_kept_and_moving_it_away_mends_it(tmp_path, kind):
    damage, words = DAMAGE[kind]
    first = Recording(tmp_path)
    first.step(CALM, 30)
    first.stop()
    damage(tmp_path)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(StoreError, match=words):
        commands.incidents(tmp_path)
    run = Recording(tmp_path, first)
    run.step(CALM, 40)
    snapshot = run.step(SLOW, 10)
    assert (snapshot.summary.state, snapshot.daemon.store_up) == (State.SATURATED, False)
    assert words in snapshot.daemon.store_error
    assert (tmp_path / FILE_NAME).read_bytes() == before
    (tmp_path / FILE_NAME).rename(tmp_path / "kept")
    assert run.step(SLOW, 25).daemon.store_up
    assert [incident.kind for incident in commands.incidents(tmp_path)] == [Kind.SATURATION]
    assert len(commands.baselines(tmp_path)) == 2


def test_an_empty_file_is_reported_and_used(tmp_path):
    (tmp_path / FILE_NAME).touch()
    warnings = []
    assert commands.incidents(tmp_path, warnings.append) == []
    assert "is empty" in warnings[0]
    assert contents(tmp_path) == {FILE_NAME: b""}
    with capture_logs() as lines:
        assert Recording(tmp_path).step(CALM, 30).daemon.store_up
    assert [line["event"] for line in lines if "canary" not in line] == [
        "state file is empty; starting afresh"
    ]
    assert len(commands.baselines(tmp_path)) == 2


def test_a_directory_s_name_may_look_like_part_of_a_url(tmp_path):
    Recording(folder := tmp_path / "a b?mode=ro#%41").step(CALM, 30)
    assert len(commands.baselines(folder)) == 2


def test_a_deleted_file_is_made_again(tmp_path):
    run = Recording(tmp_path)
    run.step(CALM, 30)
    (tmp_path / FILE_NAME).unlink()
    assert run.step(CALM, 30).daemon.store_up
    assert len(commands.baselines(tmp_path)) == 2


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda f: (f / FILE_NAME).rename(f / "kept")])
def test_a_daemon_follows_its_state_to_a_new_file(tmp_path, remove):
    run = Recording(tmp_path)
    for _ in range(2):
        assert run.step(CALM, 40).summary.state is State.HEALTHY
        commands.apply_command(tmp_path, BaselineCommand("reset"))
        assert run.step(CALM, 2).summary.state is State.LEARNING
        remove(tmp_path)
        assert all(run.step(CALM).daemon.store_up for _ in range(15))
        with pytest.raises(InUseError):
            Recording(tmp_path)


def test_a_stop_just_after_a_bad_file_is_moved_away_saves_the_incidents(tmp_path):
    (tmp_path / FILE_NAME).write_text("my notes\n" * 99)
    run = Recording(tmp_path)
    run.step(CALM, 40)
    run.step(SLOW, 10)
    (tmp_path / FILE_NAME).rename(tmp_path / "kept")
    run.stop()
    assert [incident.kind for incident in commands.incidents(tmp_path)] == [Kind.SATURATION]


def test_a_directory_that_cannot_be_made_costs_only_the_store(tmp_path):
    (tmp_path / "file").touch()
    snapshot = Recording(tmp_path / "file/state").step(CALM, 30)
    assert (snapshot.summary.state, snapshot.daemon.store_up) == (State.HEALTHY, False)


def test_a_second_daemon_is_refused_until_the_first_is_gone(tmp_path):
    first = Recording(tmp_path)
    first.step(CALM, 30)
    before = contents(tmp_path)
    with pytest.raises(InUseError, match="another latmond"):
        Recording(tmp_path)
    assert contents(tmp_path) == before
    assert Recording(tmp_path, first.kill()).step().daemon.store_up


def test_a_flood_of_one_kind_is_bounded_and_pushes_out_no_other(tmp_path):
    run, sizes = Recording(tmp_path), []
    run.writer.put([Incident(Kind.OOM_KILL, "host", 1, 1)])
    for batch in range(8):
        starts = range(10_000 + 500 * batch, 10_500 + 500 * batch)
        run.writer.put(Incident(Kind.LEAK, "app", at, at, evidence="x" * 200) for at in starts)
        run.exchange()
        sizes.append((tmp_path / FILE_NAME).stat().st_size)
    found = commands.incidents(tmp_path)
    assert (len(found), found[0].started, found[-1].kind) == (MAX_INCIDENTS + 1, 13_999, Kind.OOM_KILL)
    assert sizes[-1] <= 1.05 * sizes[3]


WRITER = """
import itertools, sys, time
from pathlib import Path
from latmond.model.records import Incident, Kind
from latmond.store.writer import StoreWriter
writer = StoreWriter(Path(sys.argv[1]), "boot", time.monotonic)
assert not writer.step().error
for number in itertools.count(int(sys.argv[2])):
    writer.put([Incident(Kind.LEAK, "app", number, number, evidence="x" * 3000)])
    assert writer.step() is None
    print(number, flush=True)
"""


def test_sigkill_among_writes_loses_nothing_recorded(tmp_path):
    rng, recorded = random.Random(0), set()
    for start in range(0, 8000, 1000):
        command = [sys.executable, "-c", WRITER, tmp_path, str(start)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            recorded.update(int(writer.stdout.readline()) for _ in range(rng.randint(1, 9)))
            sum(range(rng.randrange(60_000)))
            writer.send_signal(signal.SIGKILL)
            recorded.update(map(int, writer.stdout))
        assert recorded <= {incident.started for incident in commands.incidents(tmp_path)}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_ever_written_still_opens_whole(tmp_path, version):
    restore_dump(tmp_path, f"format-{version}.sql")
    [incident] = commands.incidents(tmp_path)
    assert (incident.kind, incident.peak) == (Kind.SATURATION, pytest.approx(3))
    run = Recording(tmp_path)
    run.time.now += 10_000
    snapshot = run.step(probe(0.02, runtime="numpy 3.0"), processes=sample(uses=[MemoryUse("app", 1e9)]))
    assert snapshot.canaries[0].verdict.baseline_seconds == pytest.approx(0.02, rel=1e-3)
    assert snapshot.canaries[0].baseline.reference.software == "numpy 2.0"
    assert snapshot.leaks[0].verdict.growth_bytes_per_second == 0
    assert len(commands.baselines(tmp_path)) == 4


def test_the_records_that_format_2_adds_open_whole(tmp_path):
    restore_dump(tmp_path, "format-2-servers.sql")
    warnings = []
    assert [each.kind for each in commands.incidents(tmp_path, warnings.append)] == [Kind.SERVER_CRASH]
    [baseline] = commands.baselines(tmp_path, warnings.append)
    assert (baseline.conditions.canary, warnings) == ("llm-requests", [])
    assert baseline.seconds == pytest.approx(0.02, rel=0.1)


def test_what_the_first_release_wrote_without_a_boot_id_opens_whole(tmp_path):
    restore_dump(tmp_path, "format-1-no-boot-id.sql")
    with capture_logs() as lines:
        run = Recording(tmp_path, boot=None)
    run.time.now += 10_000
    use = MemoryUse("app", 1e9, owners=frozenset({(7, 1.5)}), parts={(7, 1.5): 1e9})
    snapshot = run.step(probe(0.01, runtime="numpy 2.0 µ"), processes=sample(uses=[use]))
    assert (lines, snapshot.daemon.store_up) == ([], True)
    assert [incident.memory.largest_processes for incident in snapshot.history.incidents] == [{"Größe": 1e9}]
    assert snapshot.canaries[0].verdict.baseline_seconds == pytest.approx(0.01, rel=1e-3)
    assert snapshot.leaks[0].verdict.growth_bytes_per_second == 0
    run.stop()
    assert len(commands.baselines(tmp_path)) == 2


def rename_subjects(db):
    db.execute("UPDATE incidents SET record = replace(record, '\"cpu\"', '\"cpu0\"')")


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Makes the stored format an old one, by adding a step."""
    restore_dump(tmp_path, "format-1.sql")

    def add(*step):
        monkeypatch.setattr(database, "_STEPS", (*database._STEPS, step))
        monkeypatch.setattr(database, "FORMAT", FORMAT + 1)
        return contents(tmp_path)

    return add


def test_reading_an_old_format_changes_nothing(tmp_path, upgrade):
    before = upgrade("CREATE TABLE more (a)", rename_subjects)
    assert [incident.subject for incident in commands.incidents(tmp_path)] == ["cpu0"]
    assert (len(commands.baselines(tmp_path)), commands.pauses(tmp_path)) == (4, [])
    assert contents(tmp_path) == before


def test_a_migration_first_makes_a_copy_that_the_old_release_can_open(tmp_path, upgrade, monkeypatch):
    upgrade("CREATE TABLE more (a)", rename_subjects)
    (tmp_path / FILE_NAME).chmod(0o600)
    run = Recording(tmp_path)
    assert [incident.subject for incident in run.step().history.incidents] == ["cpu0"]
    run.stop()
    [copy] = tmp_path.glob("*.bak")
    assert copy.stat().st_mode & 0o777 == 0o600
    monkeypatch.undo()
    copy.replace(tmp_path / FILE_NAME)
    assert [incident.subject for incident in commands.incidents(tmp_path)] == ["cpu"]


def test_a_migration_that_keeps_failing_changes_nothing_and_makes_one_copy(tmp_path, upgrade):
    before = upgrade(rename_subjects, "DROP TABLE missing")
    assert "no such table" in Recording(tmp_path).step(times=20).daemon.store_error
    assert (contents(tmp_path)[FILE_NAME], len(contents(tmp_path))) == (before[FILE_NAME], 2)


def test_a_command_does_not_migrate_under_an_older_daemon(tmp_path, upgrade):
    older = Recording(tmp_path)
    before = upgrade(rename_subjects)
    with pytest.raises(StoreError, match="an older latmond is running"):
        commands.set_pause(tmp_path, 60, "of a test")
    assert contents(tmp_path) == before
    older.kill()
    commands.set_pause(tmp_path, 60, "of a test")
    assert len(commands.pauses(tmp_path)) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_file_made_under_sudo_belongs_to_the_directory_s_owner(tmp_path):
    os.chown(tmp_path, 61234, 61234)
    commands.set_pause(tmp_path, 1, "of a test")
    assert (tmp_path / FILE_NAME).stat().st_uid == 61234
