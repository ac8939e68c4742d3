import os
import socket
import tempfile
from contextlib import suppress

import pytest

from latmond.daemon.systemd import SdNotify


@pytest.fixture
def systemd(monkeypatch):
    # Not tmp_path, which is too long for a socket on a Mac.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(f"{folder}/notify")
        channel.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", f"{folder}/notify")
        yield channel


def heard(channel):
    lines = []
    with suppress(BlockingIOError):
        while True:
            lines += channel.recv(4096).decode().split("\n")
    return lines


def test_readiness_that_finds_the_socket_full_is_sent_later_and_once(systemd):
    notifier = SdNotify()
    for number in range(2000):
        notifier.status(str(number))
    notifier.send("READY=1")
    assert "READY=1" not in heard(systemd)
    notifier.alive(0)
    notifier.alive(1)
    assert heard(systemd) == ["STATUS=1999", "READY=1"]


@pytest.mark.parametrize(("offset", "lines"), [(0, ["WATCHDOG=1"]), (1, [])])
def test_only_its_own_watchdog_is_fed(systemd, monkeypatch, offset, lines):
    monkeypatch.setenv("WATCHDOG_USEC", "4000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + offset))
    SdNotify().alive(0)
    assert heard(systemd) == lines
    assert "WATCHDOG_PID" not in os.environ
