"""Every record survives the database, and a row that cannot be read costs only itself."""

import json
import math
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from structlog.testing import capture_logs

from latmond.core.units import GIB, MIB
from latmond.detect.latency.baseline import Baseline
from latmond.detect.leak.detector import LeakDetector
from latmond.model import records as r
from latmond.model.readings import MemoryUse
from latmond.store import commands, tables
from latmond.store.database import FILE_NAME, connect, transaction
from latmond.store.rows import encode
from latmond.store.tables import RECORDS, Tables
from tests.support.engine import probe, sample
from tests.support.recording import Recording

# Python reads an undecodable byte as a low surrogate. A high one comes from a cut in a server's JSON.
TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from('\udc80\udcff\\"\0'), max_size=8) | st.just(
    "\ud83d"
)
NUMBER, DATE, LATENCY = st.floats(), st.floats(0, 4e9), st.floats(1e-9, 1e4)
SIZES = st.dictionaries(TEXT, NUMBER, max_size=3)
OWNER = TEXT | st.tuples(st.integers(0, 2**32), NUMBER)


def maybe(strategy):
    return st.none() | strategy


def baseline_state(latencies, under_load):
    baseline = Baseline(under_load=under_load)
    for latency in latencies:
        baseline.offer(math.log(latency))
    return baseline.state()


def leak_state(count, growth, room):
    detector = LeakDetector()
    for at in range(count):
        detector.observe(5.0 * at, GIB + growth * at, room)
    return detector.state()


MEMORY = st.builds(r.MemoryState, *[maybe(NUMBER)] * 4, SIZES)
STRATEGIES = {
    "incidents": st.builds(
        r.Incident,
        st.sampled_from(r.Kind),
        TEXT,
        DATE,
        maybe(DATE),
        maybe(NUMBER),
        maybe(TEXT),
        maybe(TEXT),
        TEXT,
        MEMORY,
    ),
    "baselines": st.builds(
        r.BaselineRecord,
        st.builds(r.BaselineKey, *[TEXT] * 5),
        DATE,
        LATENCY,
        st.booleans(),
        NUMBER,
        maybe(st.builds(r.Reference, TEXT, LATENCY, NUMBER)),
        st.booleans(),
        st.builds(baseline_state, st.lists(LATENCY, max_size=40), st.booleans()),
    ),
    "leaks": st.builds(
        r.LeakRecord,
        TEXT,
        TEXT,
        st.lists(OWNER, max_size=3).map(tuple),
        st.floats(0, 1e8),
        st.builds(leak_state, st.integers(0, 250), st.floats(-MIB, GIB), maybe(NUMBER)),
        st.lists(st.tuples(OWNER, NUMBER, NUMBER), max_size=3).map(tuple),
    ),
    "heartbeat": st.builds(r.Heartbeat, DATE, st.booleans(), MEMORY, SIZES, maybe(TEXT)),
    "requests": st.builds(r.BaselineCommand, st.sampled_from(["accept", "reset"]), maybe(TEXT), maybe(TEXT)),
    "pauses": st.builds(r.Pause, TEXT, DATE, TEXT),
}
WAYS = {
    "incidents": (lambda t, record: t.put_incidents([record]), Tables.incidents),
    "baselines": (lambda t, record: t.put_baselines([record]), Tables.baselines),
    "leaks": (lambda t, record: t.put_leaks("boot", [record]), lambda t: t.leaks("boot")),
    "heartbeat": (Tables.put_heartbeat, lambda t: [t.heartbeat()]),
    "requests": (Tables.apply_command, lambda t: t.requests(0).values()),
    "pauses": (lambda t, record: t.put_pause(record, -1), Tables.pauses),
}


@pytest.mark.parametrize("table", RECORDS)
def test_every_record_comes_back_as_it_was_stored(tmp_path, table):
    write, read = WAYS[table]
    with closing(connect(tmp_path)) as db:

        @settings(max_examples=40)
        @given(STRATEGIES[table])
        def round_trip(record):
            db.execute("BEGIN")
            try:
                write(store := Tables(db, tmp_path), record)
                assert repr(list(read(store))) == repr([record])  # NaN equals nothing, but prints alike.
            finally:
                db.rollback()

        round_trip()


@settings(max_examples=40)
@given(st.builds(r.BaselineKey, *[st.text(st.characters(codec="utf-8"))] * 5))
@example(r.BaselineKey("µ\x1f\x7f", '"\\/', "\u2028", "\n\t\b", "😀"))
def test_a_baseline_s_key_is_spelled_as_in_format_1(conditions):
    assert encode(conditions) == TypeAdapter(r.BaselineKey).dump_json(conditions).decode()


def query(path, sql, *arguments):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql, arguments).fetchall()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A database with two rows in each table but the heartbeat's."""
    folder = tmp_path_factory.mktemp("whole")
    conditions = r.BaselineKey("decode", "cpu", "", "", "")
    baseline = r.BaselineRecord(conditions, 1, 0.01, True, 2, state=baseline_state([0.01] * 30, False))
    with closing(connect(folder)) as db, transaction(db):
        store = Tables(db, folder)
        store.put_incidents(r.Incident(r.Kind.LEAK, "app", at, at) for at in (1, 2))
        store.put_baselines([baseline, replace(baseline, conditions=replace(conditions, canary="prefill"))])
        store.put_leaks("first", [r.LeakRecord("processes", n, (), 1, leak_state(9, 0, None)) for n in "ab"])
        store.put_heartbeat(r.Heartbeat(3, True, r.MemoryState(), {}))
        for name in "ab":
            store.apply_command(r.BaselineCommand("reset", name))
            store.put_pause(r.Pause(name, 5, "of a test"), 0)
    return (folder / FILE_NAME).read_bytes()


def spoil(folder, whole, table, change):
    """Returns what the table's first row holds then."""
    (folder / FILE_NAME).write_bytes(whole)
    [(rowid, stored)] = query(folder / FILE_NAME, f"SELECT rowid, record FROM {table} LIMIT 1")
    if callable(change):
        fields = json.loads(zlib.decompress(stored) if table == "leaks" else stored)
        change = json.dumps(fields | change(fields)).encode()
        change = zlib.compress(change) if table == "leaks" else change
    query(folder / FILE_NAME, f"UPDATE {table} SET record = CAST(? AS TEXT) WHERE rowid = ?", change, rowid)
    return change


def holds(path, table, stored):
    return (stored,) in query(path, f"SELECT CAST(record AS BLOB) FROM {table}")


def newer(fields):
    return {"state": fields["state"] | {"version": 99}}


BAD_ROWS = [
    *((table, junk) for table in RECORDS for junk in (b"[1", b"\xff\xfe\x00")),
    ("incidents", b"[" * 100_000),
    ("incidents", lambda _: {"kind": "of a later release"}),
    ("incidents", lambda _: {"started": 1e300}),
    ("baselines", lambda _: {"seconds": 0}),
    ("baselines", newer),
    ("leaks", newer),
]


@pytest.mark.parametrize(("table", "change"), BAD_ROWS, ids=[table for table, _ in BAD_ROWS])
def test_a_bad_row_costs_only_itself_and_is_reported_once_and_kept(tmp_path, whole, table, change):
    bad = spoil(tmp_path, whole, table, change)
    with capture_logs() as lines:
        run = Recording(tmp_path)
        rows = {name: len(query(tmp_path / FILE_NAME, f"SELECT 1 FROM {name}")) for name in RECORDS}
        loaded = len(run.engine.leak_records())
        snapshot = run.step(probe(0.01), 2, processes=sample(uses=[MemoryUse("a", GIB)]))
        assert Recording(tmp_path, run.stop()).step().daemon.store_up
    expected = dict.fromkeys(RECORDS, 2) | {"heartbeat": 1}
    expected[table] -= 1
    assert rows == expected
    assert (loaded, len(snapshot.history.incidents)) == (expected["leaks"], expected["incidents"])
    [copy], [line] = tmp_path.glob("*.bak"), lines
    assert holds(copy, table, bad)
    assert f"1 in {table}" in line["why"]
    assert copy.name in line["why"]


@pytest.mark.parametrize(
    ("table", "read"), [("incidents", commands.incidents), ("baselines", commands.baselines)]
)
def test_a_command_shows_the_other_rows_and_says_what_it_left_out(tmp_path, whole, table, read):
    spoil(tmp_path, whole, table, b"[1")
    before, warnings = (tmp_path / FILE_NAME).read_bytes(), []
    assert len(read(tmp_path, warnings.append)) == 1
    assert [f"1 in {table} (it is not JSON)" in warning for warning in warnings] == [True]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_command_that_would_overwrite_a_bad_row_keeps_it_first(tmp_path, whole):
    bad, warnings = spoil(tmp_path, whole, "pauses", b"[1"), []
    commands.set_pause(tmp_path, 60, "of a test", "a", warnings.append)
    [copy] = tmp_path.glob("*.bak")
    assert holds(copy, "pauses", bad)
    assert copy.name in warnings[0]


def test_a_bad_row_that_cannot_be_copied_is_not_overwritten_and_the_rest_is_used(
    tmp_path, whole, monkeypatch
):
    def full(_):
        raise OSError(28, "No space left on device")

    bad = spoil(tmp_path, whole, "heartbeat", b"[1")
    with monkeypatch.context() as patch:
        patch.setattr(tables, "keep_copy", full)
        run = Recording(tmp_path)
        history = run.step(times=15).history
    assert (len(history.incidents), "No space left" in run.snapshot.daemon.store_error) == (2, True)
    assert holds(tmp_path / FILE_NAME, "heartbeat", bad)
    assert run.step(times=15).daemon.store_up
    assert [holds(copy, "heartbeat", bad) for copy in tmp_path.glob("*.bak")] == [True]
