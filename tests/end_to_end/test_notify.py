"""The real daemon and commands, with receivers that the test starts."""

import json
import os
import signal
import sys

import psutil
import pytest

from latmond.model.alerts import SATURATED
from latmond.notify import outbox
from tests.support.daemon import eventually, get, latmond
from tests.support.needs import linux_only
from tests.support.procfs import small_host
from tests.support.receivers import TOKEN, Receiver

# It ends by itself, should the test be killed.
SPIN = "import time\nend = time.time() + 90\nwhile time.time() < end: pass"


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def chat():
    with Receiver() as receiver:
        yield receiver


def test_notify_test_says_what_failed(hook, chat, tmp_path):
    (tmp_path / "urls").write_text(f"# chat\n\n{chat.url('json')}\n")
    chat.status = 401
    flags = [
        "--notify.url",
        hook.url(),
        f"--notify.url={hook.url('ntfy')}",
        "--notify.url-file",
        tmp_path / "urls",
    ]
    done = latmond("notify", "test", *flags)
    assert (done.returncode, done.stderr, len(hook.taken)) == (1, "", 2)
    assert done.stdout.splitlines() == [
        "http-1 took the message.",
        "ntfy-2 took the message.",
        "json-3 failed: it answered with HTTP 401 (Unauthorized); check the URL and its token.",
    ]
    assert "No one would be told" in latmond("notify", "test").stderr


def test_the_settings_never_show_a_url(hook):
    env = {
        "LATMOND_NOTIFY_URL": f"{hook.url()},{hook.url('json')}",
        "LATMOND_NOTIFY_HEARTBEAT_URL": hook.url(),
    }
    shown, as_json = latmond("config", "show", env=env), latmond("config", "show", "--json", env=env)
    assert len(json.loads(as_json.stdout)["settings"]["notify"]["url"]) == 2
    assert "json://…" in shown.stdout
    refused = [latmond("run", "--notify.url", TOKEN), latmond("run", "--notify.url-file", hook.url())]
    assert [(done.returncode, "(from --notify.url" in done.stderr) for done in refused] == [(2, True)] * 2
    assert not any(TOKEN in done.stdout + done.stderr for done in (shown, as_json, *refused))


def test_the_daemon_gives_no_url_away_and_shows_a_failure(start, hook):
    hook.status = 404
    daemon = start("--notify.url", hook.url(), env={"LATMOND_NOTIFY_HEARTBEAT_URL": hook.url()})
    daemon.until(lambda m: m.one("notification_failures_total", receiver="heartbeat"))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.logged("reloaded"), "the reload")
    found = daemon.until_probed()
    assert (found.all("notifications_waiting"), len(hook.requests)) == ([0, 0], 1)
    port = daemon.url.rpartition(":")[2]
    said = [
        latmond("status", "--url", daemon.url).stdout,
        latmond(
            "doctor", "--canary.cpu=off", "--canary.gpu=off", f"--web.listen-address=127.0.0.1:{port}"
        ).stdout,
    ]
    assert all("The heartbeat does not arrive" in text and "No one would" not in text for text in said)
    said += [get(daemon.url + path).read().decode() for path in ("/", "/metrics", "/api/status")]
    said += [daemon.log_file.read_text(), psutil.Process(daemon.process.pid).cmdline()]
    said += [(worker.cmdline(), worker.environ()) for worker in eventually(daemon.workers, "a worker")]
    assert TOKEN not in str(said)


def test_status_says_when_no_one_would_be_told(start):
    daemon = start("--canary.cpu", "off")
    eventually(lambda: daemon.metrics() and "notify" in daemon.status(), "the first sample")
    assert "No one would be told" in latmond("status", "--url", daemon.url).stdout
    get(f"{daemon.url}/metrics", **{"X-Prometheus-Scrape-Timeout-Seconds": "10"})
    eventually(lambda: daemon.status()["notify"]["scraped"], "the scrape to count")
    assert "No one would be told" not in latmond("status", "--url", daemon.url).stdout


@linux_only
@pytest.mark.alone
def test_one_incident_is_two_messages_across_a_kill_and_an_outage(start, spawn, hook, chat, tmp_path):
    state = tmp_path / "state"
    flags = ["--state-dir", state, "--alerts.wait", "1"]
    flags += ["--notify.url", hook.url(), "--notify.url", chat.url("json")]
    # A synthetic, quiet host: only the canaries feel the load, and other programs' memory sets off nothing.
    small_host(tmp_path)
    flags += ["--path.procfs", tmp_path / "proc", "--path.sysfs", tmp_path / "sys"]
    first = start(*flags)
    first.until(lambda m: m.all("saturation_state", state="healthy") == [1, 1])
    stored = "baseline", "show", "--json", "--state-dir", state
    eventually(lambda: len(json.loads(latmond(*stored).stdout)) == 2, "stored baselines")
    (tmp_path / "hog.py").write_text(SPIN)
    chat.status = 503
    hogs = [spawn(sys.executable, "-S", tmp_path / "hog.py") for _ in range(4 * os.cpu_count())]
    first.until(lambda m: m.one("notifications_sent_total", receiver="http-1") and chat.requests)
    # A kill between the receiver's answer and this write would repeat the message, as the manual says.
    eventually(lambda: any(q.firing and not q.waiting for q in outbox.read(state).values()), "the outbox")
    first.process.kill()
    first.process.wait()

    hook.status = 503
    for hog in hogs:  # Under this load, the start alone would take a third of the test.
        hog.send_signal(signal.SIGSTOP)
    daemon = start(*flags)
    for hog in hogs:
        hog.send_signal(signal.SIGCONT)
    daemon.until(lambda m: m.one("alert", alert=SATURATED.name))
    daemon.until_probed()
    for hog in hogs:
        hog.kill()
    chat.status = 200
    daemon.until(lambda m: m.one("alert", alert=SATURATED.name) == 0)
    daemon.until(lambda m: m.one("notification_failures_total", receiver="http-1"))
    hook.status = 200
    daemon.until(lambda m: m.all("notifications_waiting") == [0, 0])

    assert [body["state"] for body in hook.taken] == ["firing", "resolved"]
    assert [body["type"] for body in chat.taken] == ["warning", "success"]
    assert TOKEN not in first.log_file.read_text() + daemon.log_file.read_text()
