"""The real daemon, and synthetic servers that come and go."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.support.daemon import eventually
from tests.support.own_processes import OwnProcesses, needs_procfs
from tests.support.prometheus import free_port

SERVER = """
import http.server, sys
sys.stdin.readline()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), http.server.BaseHTTPRequestHandler).serve_forever()
"""
REQUEST = """slot print_timing: id  0 | task 1 | prompt eval time = 40.00 ms / 20 tokens
slot print_timing: id  0 | task 1 |        eval time = 900.00 ms / 64 tokens
slot      release: id  0 | task 1 | stop processing: n_tokens = 83, truncated = 0
"""


def finished(count):
    return lambda m: sum(m.all("llm_finished_requests_total")) == count


@needs_procfs
def test_a_server_that_listens_late_is_found_and_its_port_is_left_alone_once_it_has_gone(
    start, spawn, tmp_path
):
    own, port = OwnProcesses(tmp_path), free_port()
    daemon = start("--llm.interval", "0.1", *own.flags)
    runs = sum(daemon.until_probed(10).all("canary_runs_total"))
    (script := tmp_path / "mlx_lm.server").write_text(SERVER)
    server = spawn(
        sys.executable, script, "--port", str(port), stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    own.show(server.pid)
    daemon.until(lambda m: "mlx_lm.server" in m.text)
    assert daemon.status()["llms"] == []
    server.stdin.close()
    [row] = eventually(lambda: daemon.status()["llms"], "it to be found")
    assert (row["mode"], sum(daemon.metrics().all("canary_runs_total")) >= runs) == ("passive", True)
    server.kill()
    server.wait()
    eventually(lambda: not daemon.status()["llms"], "it to be dropped")
    with socket.create_server(("127.0.0.1", port)) as other:
        daemon.until_probed(5)
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert not daemon.logged("canary failing")


def test_a_log_needs_no_url_and_is_followed_across_a_reload(start, tmp_path):
    (log := tmp_path / "server.log").write_text(REQUEST * 2)
    daemon = start("--canary.cpu", "off", "--llm.log", log)
    daemon.until(finished(2))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.logged("reloaded"), "the reload")
    with log.open("a") as file:
        file.write(REQUEST)
    daemon.until(finished(3), 10)
