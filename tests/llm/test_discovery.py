"""Finding LLM servers among this machine's processes."""

import asyncio
import sys

import psutil
import pytest

from latmond.core.workloads import matches
from latmond.llm.discovery import ServerCommand, local_servers
from latmond.llm.kinds import PROGRAMS
from latmond.sensors.processes.naming import process_name
from tests.support.daemon import eventually
from tests.support.prometheus import free_port

LISTEN = "import socket, sys, time\ns = socket.create_server(('127.0.0.1', int(sys.argv[1])))\ntime.sleep(99)"


@pytest.fixture
def serve(spawn, tmp_path):
    (script := tmp_path / "llama-server").write_text(LISTEN)
    return lambda *arguments: spawn(sys.executable, script, *map(str, arguments))


def test_the_command_line_is_that_of_the_process_at_the_port_also_after_a_restart(serve):
    port, other = free_port(), free_port()
    command = ServerCommand(f"http://127.0.0.1:{port}")
    serve(other, "--other")
    eventually(lambda: asyncio.run(ServerCommand(f"http://127.0.0.1:{other}")()), "the other server")
    assert asyncio.run(command()) is None
    for flag in ("--first", "--second"):
        child = serve(port, flag)
        assert eventually(lambda: asyncio.run(command()), "the server").endswith(flag)
        child.kill()
        child.wait()


def test_a_process_that_cannot_be_read_hides_no_other(serve, monkeypatch):
    broken, sound = serve(0), serve(0)
    cmdline = psutil.Process.cmdline

    def on_a_mac(process):
        if process.pid == broken.pid:
            raise SystemError("returned a result with an exception set")
        return cmdline(process)

    monkeypatch.setattr(psutil.Process, "cmdline", on_a_mac)
    eventually(lambda: sound.pid in {each.pid for each in local_servers()}, "the sound server")


@pytest.mark.parametrize("command", [b"llama serve", b"omlx serve", b"omlx-server"])
def test_newer_servers_are_known(command):
    assert matches(process_name(command.split()[0], command.split()), PROGRAMS)
