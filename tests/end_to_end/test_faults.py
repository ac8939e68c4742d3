"""Whatever breaks, the real daemon keeps answering, tells the truth, and stops when told."""

import contextlib
import os
import signal
import socket
import sys
from urllib.parse import urlsplit

import pytest

from latmond.core.units import GIB, MIB
from tests.support.daemon import FAST, LATMOND, eventually, get, is_gone
from tests.support.needs import linux_only
from tests.support.procfs import small_host
from tests.support.prometheus import free_port
from tests.support.workers import run_workers, scripted_canaries


@pytest.fixture
def host(tmp_path):
    return small_host(tmp_path / "host")


def on(host):
    return "--path.procfs", host.procfs, "--path.sysfs", host.sysfs


def hang(path):
    os.mkfifo(path.with_name("fifo"))
    path.with_name("fifo").replace(path)


@linux_only
def test_a_hung_sensor_costs_only_its_own_series_and_comes_back(start, host):
    daemon = start(*on(host), "--sample.timeout", "1s")
    daemon.until(lambda m: m.one("swap_in_bytes_total"))
    vmstat = host.procfs / "vmstat"
    hang(vmstat)
    hung = daemon.until(lambda m: m.one("sensor_up", sensor="swap") == 0)
    assert hung.one("swap_in_bytes_total") is None
    assert hung.one("sensor_last_success_timestamp_seconds", sensor="swap")
    host.memory(available=7 * GIB)
    daemon.until(lambda m: m.one("memory_available_bytes") == 7 * GIB)
    assert daemon.until_probed(10).one("daemon_threads") == hung.one("daemon_threads")

    with vmstat.open("w"):
        host.swap(swapped_in=32 * MIB)
    back = daemon.until(lambda m: m.one("sensor_up", sensor="swap") == 1)
    assert back.one("swap_in_bytes_total") == 32 * MIB
    assert [line["event"] for line in daemon.lines() if line.get("sensor") == "swap"] == [
        "sensor down",
        "sensor up",
    ]


@linux_only
def test_sigterm_with_a_hung_sensor_and_a_stopped_worker(start, host):
    hang(host.procfs / "meminfo")
    daemon = start(*on(host), "--sample.timeout", "0.5")
    assert daemon.until_probed().one("sensor_up", sensor="memory") == 0
    daemon.until(lambda m: m.all("sensor_up").count(0) == 2)  # That of processes reads the free swap there.
    assert get(f"{daemon.url}/-/ready").status == 200
    [worker] = daemon.workers()
    worker.suspend()
    assert daemon.stop() == 0
    assert is_gone(worker)


def test_a_full_log_pipe_holds_up_neither_scrapes_nor_sigterm(spawn):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    port = free_port()
    process = spawn(*LATMOND, "run", *FAST, "--web.listen-address", f"127.0.0.1:{port}", stderr=writer)

    def ready():
        with contextlib.suppress(OSError):
            return get(f"http://127.0.0.1:{port}/-/ready")

    eventually(ready, "an answer")
    process.terminate()
    assert process.wait(5) == 0
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize(("sent", "reason"), [(signal.SIGKILL, "crashed"), (signal.SIGSTOP, "timeout")])
def test_a_lost_worker_is_reported_and_replaced(start, tmp_path, sent, reason):
    run_workers(tmp_path, sys.executable)
    daemon = start(*scripted_canaries(tmp_path, "decode", "prefill"), "--canary.timeout", "1.5s")
    daemon.until_probed()
    [worker] = daemon.workers()
    (hold := tmp_path / "hold").touch()  # Or the next worker could end the failure between two scrapes.
    worker.send_signal(sent)
    failing = daemon.until(lambda m: m.all("saturation_state", state="failing") == [1, 1])
    assert sum(failing.all("canary_failures_total", reason=reason)) == 1
    hold.unlink()
    after = daemon.until_probed()
    assert after.one("worker_starts_total") == 2
    assert after.all("saturation_state", state="failing") == [0, 0]
    assert is_gone(worker)
    assert len(daemon.workers()) == 1
    assert sorted(line["canary"] for line in daemon.logged("canary failing")) == ["decode", "prefill"]


@pytest.mark.parametrize("stopped", [False, True])
def test_no_worker_outlives_a_killed_daemon(start, stopped):
    daemon = start()
    daemon.until_probed()
    [worker] = daemon.workers()
    if stopped:
        worker.suspend()
    daemon.process.kill()
    daemon.process.wait()
    eventually(lambda: is_gone(worker), "the worker's end", 10)


@linux_only
def test_odd_and_repeated_process_names(start, host):
    host.process(50, b"bad\xff\xfe", rss=3 * GIB)
    host.process(51, b"bad\xfe\xff", rss=GIB)
    host.process(52, 'a"b\\c\n\x1b[2J', rss=GIB)
    metrics = start(*on(host), "--canary.cpu", "off").until(lambda m: m.all("process_memory_bytes"))
    assert metrics.one("process_memory_bytes", process="bad\ufffd\ufffd") == 4 * GIB
    assert metrics.one("process_memory_bytes", process='a"b\\c \ufffd[2J') == GIB
    assert metrics.one("process_memory_bytes", process="ollama") == 6 * GIB


@linux_only
def test_canaries_give_their_memory_back_when_it_is_nearly_gone(start, host):
    daemon = start(*on(host))
    daemon.until_probed()
    host.memory(available=100 * MIB)
    daemon.until(lambda m: m.all("saturation_state", state="paused") == [1, 1])
    eventually(lambda: not daemon.workers(), "the worker's end")
    assert "only 100 MiB" in daemon.status()["verdict"]["speed"]
    host.memory()
    assert sum(daemon.until_probed().all("canary_failures_total")) == 0


def test_malformed_requests_get_400_and_are_no_error_of_ours(start):
    daemon = start("--canary.cpu", "off")
    address = urlsplit(daemon.url).hostname, urlsplit(daemon.url).port
    for request in (b"\x16\x03\x01 junk\r\n\r\n", b"GET /" + b"a" * 20000 + b" HTTP/1.1\r\n\r\n"):
        with socket.create_connection(address, timeout=20) as client:
            client.sendall(request)
            assert b" 400 " in client.recv(100)
    assert get(f"{daemon.url}/-/healthy").status == 200
    assert [line["event"] for line in daemon.lines() if line["level"] == "error"] == []


def test_a_failure_shows_without_waiting_for_the_next_sample(start):
    daemon = start("--sample.interval", "1h")
    [worker] = eventually(daemon.workers, "a worker")
    worker.kill()
    assert daemon.until(lambda m: sum(m.all("canary_failures_total")), 30).one(
        "config_last_reload_successful"
    )
