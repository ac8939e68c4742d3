"""Range queries to a real Prometheus, and to servers of the test's own that misbehave."""

import base64
import contextlib
import http.server
import json
import subprocess
import threading
import time

import pytest

from latmond.core.errors import InputError
from latmond.workbench.analyze.series import prometheus as client
from tests.support.daemon import latmond
from tests.support.latency import noisy
from tests.support.needs import program
from tests.support.prometheus import Prometheus, free_port


class Misbehaving(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        manner = self.path.split("/")[1]
        if self.headers["Authorization"] == f"Basic {base64.b64encode('me:a/ж'.encode()).decode()}":
            manner = "page"
        self.send_response({"moved": 302, "locked": 401}.get(manner, 200))
        self.send_header("Location", "/endless/")
        self.end_headers()
        with contextlib.suppress(OSError):
            while manner in ("endless", "dripping"):
                self.wfile.write(b" " * (2**20 if manner == "endless" else 1))
                time.sleep(0.01 * (manner == "dripping"))
            self.wfile.write(b"<html>")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def impostor():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Misbehaving) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, impostor):
    """A Prometheus that holds a synthetic incident, and when that began."""
    folder, start = tmp_path_factory.mktemp("prometheus"), int(time.time()) - 500 * 15
    values = noisy([1] * 200 + [2] * 100 + [1] * 200)
    rows = (f'decode_seconds{{gpu="0"}} {value} {start + 15 * at}\n' for at, value in enumerate(values))
    (folder / "past.txt").write_text("".join(rows) + "# EOF\n")
    backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "tsdb"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    with Prometheus(folder, impostor) as server:
        server.until("decode_seconds", 60)
        yield server.address, start + 200 * 15


def test_an_incident_is_found_at_its_time(recorded):
    address, began = recorded
    result = latmond(
        "analyze", "--json", "--prometheus", address, "--query", "decode_seconds", "--since", "24h"
    )
    line = json.loads(result.stdout)
    assert (result.returncode, line["series"], line["kind"]) == (1, 'decode_seconds{gpu="0"}', "latency")
    (episode,) = line["episodes"]
    assert 0 <= episode["raised_time"] - began < 12 * 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--query rate(", "Prometheus says: .*parse error"),
        ("--query nothing_seconds", "matched no series"),
        ("--query decode_seconds*1000", "pass --unit"),
        ("--query decode_seconds --step 1s", "raise --step"),
    ],
)
def test_bad_queries(recorded, options, message):
    result = latmond("analyze", "--prometheus", recorded[0], *options.split())
    assert result.returncode == 2
    assert all(part in result.stderr for part in message.split(".*"))


@pytest.mark.parametrize("password", ["secret", "secret/1", "secret#1"])
def test_nothing_listens_and_the_password_stays_out_of_the_message(password):
    address = f"127.0.0.1:{free_port()}"
    result = latmond("analyze", "--prometheus", f"http://me:{password}@{address}", "--query", "up")
    assert result.stderr.startswith(f"latmond: http://{address}: cannot connect")
    assert "secret" not in result.stderr


@pytest.mark.parametrize(("login", "message"), [("me:a/ж", "HTTP 200"), ("me:b", "the login is refused")])
def test_the_login_reaches_the_server(impostor, login, message):
    with pytest.raises(InputError, match=message):
        client.query_range(impostor.replace("//", f"//{login}@") + "/locked", "up", time.time(), 60, None)


@pytest.mark.parametrize(
    ("manner", "message"),
    [
        ("endless", "sent more than 64 MiB"),
        ("dripping", "no whole answer within 300 ms"),
        ("moved", "HTTP 302"),
        ("locked", "a login goes in the URL"),
        ("page", "is that Prometheus"),
    ],
)
def test_a_server_that_misbehaves(impostor, monkeypatch, manner, message):
    if manner == "dripping":
        monkeypatch.setattr(client, "DEADLINE_SECONDS", 0.3)
    with pytest.raises(InputError, match=message):
        client.query_range(f"{impostor}/{manner}", "up", time.time(), 60, None)
