import http.server
import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
import threading

import pytest

from latmond.core.units import GIB, MIB
from latmond.export.status import status_of
from latmond.model.readings import MemoryUse
from latmond.model.readings import Quantity as Q
from tests.support.daemon import LATMOND, latmond
from tests.support.engine import EngineHarness, probe, sample
from tests.support.prometheus import free_port


def refusal(*arguments, **options):
    result = latmond(*arguments, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    return result.stderr


@pytest.fixture
def serving():
    """Serves these bytes on loopback, and gives the URL."""
    servers = []

    def serving(body):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(body)

        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serving
    for server in servers:
        server.shutdown()
        server.server_close()


def test_bad_input_is_one_line_and_exit_2():
    assert "canary.interval = '5x' (from --canary.interval)" in refusal("run", "--canary.interval", "5x")
    assert "(from LATMOND_CANARY_DUTY)" in refusal("config", "check", env={"LATMOND_CANARY_DUTY": "2"})
    assert "/no/such\ufffd.toml (from --config)" in refusal("run", "--config", "/no/such\x1b.toml")
    assert "--canary.duty" in refusal("run", "--canary.dutty", "1")


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refusal("run", "--web.listen-address", address)
    assert (
        f"web.listen_address (from --web.listen-address): cannot listen on {address}: address already in use"
        in line
    )


def test_config_check_and_show():
    assert latmond("config", "check").stdout.startswith("The settings are valid")
    shown = latmond("config", "show", "--canary.duty", "2%").stdout
    assert ["canary.duty", "0.02", "--canary.duty"] in [line.split() for line in shown.splitlines()]
    data = json.loads(latmond("config", "show", "--json", env={"LATMOND_SAMPLE_INTERVAL": "200ms"}).stdout)
    assert data["settings"]["sample"]["interval"] == 0.2
    assert data["origins"]["sample.interval"] == "LATMOND_SAMPLE_INTERVAL"


def test_help_imports_nothing_heavy_and_the_daemon_no_runtime():
    code = "import sys, latmond.cli; print(*sys.modules); import latmond.daemon.main; print(*sys.modules)"
    light, daemon = (
        set(line.split())
        for line in subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    )
    assert not light & {"pydantic", "aiohttp", "psutil"}
    assert not daemon & {"numpy", "mlx"}


def test_help_cuts_no_line_at_80_columns():
    commands = latmond("--help", env={"COLUMNS": "80"}).stdout.split("Commands:")[1]
    assert "capacity" in commands
    assert "..." not in commands


def test_status_of_the_real_daemon(start):
    daemon = start()
    daemon.until_probed()
    shown = latmond("status", "--url", f"{daemon.url}/metrics").stdout
    assert shown.startswith(("Still learning", "This machine"))
    assert "GB/s" in shown
    assert "GFLOP/s" in shown
    found = json.loads(latmond("status", "--json", env={"LATMOND_WEB_LISTEN_ADDRESS": daemon.url[7:]}).stdout)
    assert [row["canary"] for row in found["canaries"]] == ["decode", "prefill"]


def test_status_exits_1_on_a_finding_and_prints_outside_text_as_text(serving):
    harness, name = EngineHarness(), "[bold]x[/nope]\x1b[2J:smile:"
    assert (
        latmond(
            "status", "--url", serving(json.dumps(status_of(harness.step(probe(0.005), 30))).encode())
        ).returncode
        == 0
    )
    for count in range(300):
        leak = sample((Q.PROCESS_MEMORY, GIB, name, "rss"), uses=[MemoryUse(name, GIB + count * MIB, GIB)])
        snapshot = harness.step(probe(0.005), processes=leak)
    result = latmond(
        "status", "--url", serving(json.dumps(status_of(snapshot)).encode()), env={"COLUMNS": "200"}
    )
    assert result.returncode == 1
    assert result.stdout.count("[bold]x[/nope]\ufffd[2J:smile:") == 3
    assert "720 MiB/h" in result.stdout


def test_status_without_a_daemon(serving):
    assert "start it with `latmond run`" in refusal("status", "--url", f"127.0.0.1:{free_port()}")
    assert "expected a URL" in refusal("status", "--url", "http://[")
    assert "did not answer with latmond's status" in refusal("status", "--url", serving(b"<html>"))
    assert "not a status" in refusal("status", "--url", serving(b'{"verdict": {}}'))


def test_watch_prints_until_ctrl_c(start, spawn):
    url = start("--canary.cpu", "off").url
    watch = spawn(
        *LATMOND, "status", "--watch", "--json", "--url", url, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    first, second = (json.loads(watch.stdout.readline())["timestamp"] for _ in range(2))
    watch.send_signal(signal.SIGINT)
    assert second > first
    assert b"Traceback" not in watch.communicate(timeout=20)[1]


def test_the_log_is_readable_on_a_terminal(spawn):
    screen, terminal = pty.openpty()
    daemon = spawn(
        *LATMOND, "run", "--web.listen-address", "127.0.0.1:0", "--canary.cpu", "off", stderr=terminal
    )
    assert select.select([screen], [], [], 60)[0]
    line = os.read(screen, 1000).decode()
    daemon.send_signal(signal.SIGINT)
    assert daemon.wait(5) == 0
    assert "started" in line
    assert "{" not in line
    os.close(screen)
    os.close(terminal)


def test_status_gives_the_wait_for_a_cpu_once(serving):
    harness = EngineHarness()
    for share in [0.5] * 8 + [0.9]:
        snapshot = harness.step(pressure=sample((Q.PRESSURE_RATIO, share, "cpu")))
    url = serving(json.dumps(status_of(snapshot)).encode())
    shown = latmond("status", "--url", url, env={"COLUMNS": "200"}).stdout
    assert "slow: tasks wait for a CPU 70% of the time over recent samples." in shown
    assert "Cause: contention." in shown


def test_a_url_typed_without_its_flag_is_not_echoed():
    done = latmond("notify", "test", "ntfy://127.0.0.1/a-token")
    assert (done.returncode, "ntfy://…" in done.stderr, "a-token" in done.stderr) == (2, True, False)
