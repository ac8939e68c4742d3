"""The real daemon finds a real llama-server unasked, and judges its requests from its log."""

from contextlib import suppress

import pytest

from tests.support import smol
from tests.support.daemon import eventually, get
from tests.support.gguf_files import write_runnable
from tests.support.needs import program
from tests.support.own_processes import OwnProcesses, needs_procfs
from tests.support.prometheus import free_port

pytestmark = needs_procfs
STORY = "The keeper climbed the stairs, lit the lamp and looked out to sea. "


@pytest.fixture
def own(tmp_path):
    return OwnProcesses(tmp_path)


@pytest.fixture
def serve(spawn, tmp_path, own):
    gguf, port = write_runnable(tmp_path / "small.gguf"), free_port()

    def answers():
        with suppress(OSError):
            return get(f"http://127.0.0.1:{port}/health")

    def serve():
        with (tmp_path / "server.log").open("w") as log:
            flags = f"--port {port} -c 4096 -np 1 -t 1 -fa off --cache-ram 0".split()
            server = spawn(program("llama-server"), "-m", gguf, *flags, stdout=log, stderr=log)
        own.show(server.pid)
        eventually(answers, "llama-server")
        server.url = f"http://127.0.0.1:{port}"
        return server

    return serve


@pytest.fixture
def daemon(start, own):
    return start("--canary.cpu", "off", "--llm.interval", "1", *own.flags)


def servers(daemon):
    return daemon.status()["llms"]


def incidents(daemon):
    """Other programs can make the real host seem to leak."""
    return [each for each in daemon.status()["incidents"] if each["kind"] != "leak"]


def ask(server, prompt):
    return smol.ask(f"{server.url}/completion", prompt=prompt, n_predict=8, ignore_eos=True)["timings"]


@pytest.mark.alone
def test_llama_server_is_found_is_quiet_under_a_growing_chat_and_then_loses_its_cache(daemon, serve):
    server = serve()
    eventually(lambda: "server.log" in str(servers(daemon)), lambda: servers(daemon), 20)
    chat, turns, milliseconds = "", 0, 0
    # Until reading it again would take long enough to matter, however fast this machine is.
    while milliseconds < 1000 and turns < 36:
        chat, turns = chat + STORY, turns + 1
        milliseconds += ask(server, chat)["prompt_ms"]
    for _ in range(12):
        ask(server, chat := f"{chat} Go on.")
    daemon.until(lambda m: sum(m.all("llm_finished_requests_total")) == turns + 12, 10)
    assert incidents(daemon) == []
    assert not daemon.metrics().all("host_diagnosis_info", cause="cache_lost")
    for turn in range(10):
        chat += " Go on."
        ask(server, f"{turn} o'clock. {chat}")
        if daemon.metrics().all("host_diagnosis_info", cause="cache_lost"):
            break
    found = daemon.until(lambda m: m.all("host_diagnosis_info", cause="cache_lost"), 10)
    assert (found.one("host_state", state="saturated"), sum(found.all("llm_probes_total"))) == (1, 0)


def test_llama_server_that_stops_is_dropped_and_one_that_is_killed_fails_until_it_is_back(daemon, serve):
    def served():
        server = serve()
        eventually(
            lambda: [row for row in servers(daemon) if row.get("state") == "loaded"], "it to be found", 20
        )
        ask(server, STORY)
        return server

    served().terminate()
    eventually(lambda: not servers(daemon), lambda: servers(daemon), 10)
    assert incidents(daemon) == []
    served().kill()
    daemon.until(lambda m: m.one("host_state", state="failing"), 10)
    served()
    daemon.until(lambda m: not m.one("host_state", state="failing"), 10)
    assert len(servers(daemon)) == 1
