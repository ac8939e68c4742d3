"""The real daemon and its commands, on a real state directory."""

import json
import subprocess
from contextlib import closing
from unittest.mock import Mock

import pytest

from latmond.cli.commands import status
from latmond.core.errors import InputError
from latmond.core.units import GIB
from latmond.detect.latency.baseline import Baseline
from latmond.model.records import BaselineKey, BaselineRecord, Incident, Kind, MemoryState, Reference
from latmond.store.database import connect, transaction
from latmond.store.tables import Tables
from tests.support.daemon import LATMOND, eventually, latmond
from tests.support.needs import denied, linux_only
from tests.support.procfs import small_host

QUIET = ["--canary.cpu", "off"]


def listed(*command):
    return json.loads(latmond(*command, "--json").stdout)


@pytest.mark.alone
def test_baselines_pause_reset_and_a_second_daemon(start, tmp_path):
    # No baseline is learned while other work holds the CPU, so the daemon is shown a calm host.
    calm = "--path.procfs", small_host(tmp_path / "host").procfs
    first = start(*calm)
    eventually(lambda: len(listed("baseline")) == 2, "stored baselines")
    second = latmond("run", "--web.listen-address", "127.0.0.1:0")
    assert (second.returncode, second.stderr.count("\n")) == (2, 1)
    assert "another latmond is running" in second.stderr

    assert latmond("pause", "2h").stdout.startswith("The canaries rest until")
    first.until(lambda m: m.all("saturation_state", state="paused") == [1, 1])
    eventually(lambda: not first.workers(), "the workers to go")
    first.process.kill()
    first.process.wait()
    stored = {row["canary"]: row["baseline_seconds"] for row in listed("baseline", "show")}

    daemon = start(*calm, "--canary.interval", "1h")
    daemon.until(lambda m: m.all("saturation_state", state="paused") == [1, 1])
    assert daemon.metrics().all("canary_runs_total") == [0, 0]
    latmond("pause", "off")
    found = daemon.until(lambda m: len(m.all("canary_baseline_seconds")) == 2)
    assert found.one("canary_baseline_seconds", canary="decode") == pytest.approx(stored["decode"], rel=1e-3)
    assert latmond("baseline", "reset", "cpu/decode").stdout.startswith("Forgot 1 baseline in")
    daemon.until(lambda m: len(m.all("canary_baseline_seconds")) == 1)


@linux_only
def test_a_kill_for_memory_is_listed_after_sigkill(start, tmp_path):
    host = small_host(tmp_path / "host")
    host.write("proc/vmstat", "pswpin 0\npswpout 0\noom_kill 0\n")
    daemon = start(*QUIET, "--path.procfs", host.procfs, "--path.sysfs", host.sysfs)
    daemon.until(lambda m: m.all("process_memory_bytes", process="train.py") and m.all("oom_kills_total"))
    host.write("proc/vmstat", "pswpin 0\npswpout 0\noom_kill 1\n")
    daemon.until(lambda m: m.one("incidents_total", kind="oom_kill"))
    eventually(lambda: listed("incidents", "--kind", "oom_kill"), "the incident")
    daemon.process.kill()
    daemon.process.wait()
    [incident] = listed("incidents", "--kind", "oom_kill", "--since", "1h")
    assert incident["memory"]["largest_processes"]["train.py"] == 2 * GIB
    assert "oom_kill" in latmond("incidents").stdout
    assert len(daemon.logged("OOM kill")) == 1


@linux_only
def test_a_full_disk_is_reported_once_and_outlived(start, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    # A small disk in a mount namespace of the daemon's own, which goes with it.
    script = 'mount -t tmpfs -o size=1m none "$0" && { cat /dev/zero >"$0/filler" 2>&-; exec "$@"; }'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(disk)]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        denied("needs the right to make a mount namespace")
    daemon = start(*QUIET, "--state-dir", disk, command=[*private, *LATMOND])
    assert daemon.until(lambda m: m.one("store_up") == 0).one("memory_total_bytes")
    assert "the disk is full" in daemon.status()["store_error"]
    subprocess.run(["rm", f"/proc/{daemon.process.pid}/root{disk}/filler"], check=True)
    daemon.until(lambda m: m.one("store_up") == 1)
    assert [line["event"] for line in daemon.logged("store")] == [
        "store down; monitoring goes on",
        "store up",
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["pause", "soon"], "expected a duration"),
        (["pause", "99d"], "30 days at most"),
        (["incidents", "--since", "x"], "--since"),
        (["baseline", "reset", "nope"], "there are none"),
        (["baseline", "--state-dir", "x", "reset"], "after `reset`"),
    ],
)
def test_bad_input_gets_one_line(command, words):
    done = latmond(*command)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (2, 1, True)


def test_looking_makes_no_files(tmp_path):
    for command in ("incidents", "baseline"):
        done = latmond(command, "--state-dir", tmp_path)
        assert (done.returncode, done.stdout[:3]) == (0, "No ")
    assert latmond("pause", "off", "--state-dir", tmp_path).stdout.startswith("There is no pause")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["incidents", "baseline", "baseline reset", "pause 1m"])
def test_a_mistyped_directory_is_refused_and_not_made(tmp_path, command):
    done = latmond(*command.split(), "--state-dir", tmp_path / "typo")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no state in" in done.stderr
    assert not any(tmp_path.iterdir())


def test_a_pause_is_not_left_among_other_files(tmp_path):
    (tmp_path / "notes").touch()
    assert "there is no state in" in latmond("pause", "1m", "--state-dir", tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_a_pause_can_be_ended_once(tmp_path):
    said = [latmond("pause", length, "--state-dir", tmp_path).stdout for length in ("1h", "off", "off")]
    assert [line[:17] for line in said] == ["The canaries rest", "The pause is over", "There is no pause"]


@pytest.mark.parametrize("command", ["incidents", "baseline"])
def test_outside_text_stays_text_and_a_bad_row_is_named(tmp_path, command):
    odd = "[/b]:cat:\x1b[2J\x9b\udcff\u202e"
    incident = Incident(Kind.OOM_KILL, odd, 1, 2, 1, odd, odd, odd, MemoryState(1, 1, 1, 1, {odd: 1}))
    baseline = BaselineRecord(
        BaselineKey(*[odd] * 5), 1, 2, False, 1, Reference(odd, 1, 1), True, Baseline().state()
    )
    with closing(connect(tmp_path)) as db, transaction(db):
        Tables(db, tmp_path).put_incidents([incident])
        Tables(db, tmp_path).put_baselines([baseline])
        db.execute("INSERT INTO incidents (record) VALUES ('[1')")
        db.execute("INSERT INTO baselines (record) VALUES ('[1')")
    done = latmond(command, "--state-dir", tmp_path, env={"COLUMNS": "300"})
    assert "[/b]:cat:" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
    assert (done.stderr.count("\n"), f"1 in {command}" in done.stderr) == (1, True)
    [row] = listed(command, "--state-dir", tmp_path)
    assert odd in row.values()


def test_watching_as_json_goes_on_through_a_restart(monkeypatch, capsys):
    down = InputError("nothing answers")
    fetch = Mock(side_effect=[{"n": 1}, down, down, {"n": 2}, KeyboardInterrupt])
    monkeypatch.setattr(status, "WATCH_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        status._watch_json(fetch)
    assert capsys.readouterr() == ('{"n": 1}\n{"n": 2}\n', "latmond: still watching, but nothing answers\n")
