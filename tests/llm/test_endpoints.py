"""Which processes are servers, and where they may be contacted, on a synthetic procfs."""

import os

import pytest

from latmond.admin.doctor.llm import watched
from latmond.llm.discovery import local_servers
from latmond.llm.target import LlmTarget
from latmond.settings.llm import LlmSection

LOOPBACK, ANY = "0100007F", "00000000"


class Procfs:
    def __init__(self, path):
        self.path, self.hidden = path, set()
        (path / "net").mkdir()

    def listen(self, port, uid=1000, host=LOOPBACK):
        with (self.path / "net/tcp").open("a") as table:
            table.write(f"0: {host}:{port:04X} 00000000:0000 0A 0:0 00:0 0 {uid} 0 {port}\n")

    def start(self, pid, command, *ports, parent=1, uid=1000, host=LOOPBACK, unit="session.scope"):
        folder, words = self.path / str(pid), command.split()
        (folder / "fd").mkdir(parents=True)
        (folder / "net").symlink_to("../net")
        (folder / "stat").write_text(f"{pid} ({words[0][:15]}) S {'0 ' * 18}{pid} 0 10")
        (folder / "status").write_text(f"PPid:\t{parent}\nUid:\t{uid}\n")
        (folder / "cmdline").write_text("\0".join(words))
        (folder / "cgroup").write_text(f"0::/system.slice/{unit}\n")
        for port in ports:
            self.listen(port, uid, host)
            (folder / f"fd/{port}").symlink_to(f"socket:[{port}]")
        if uid != 1000:
            self.hidden.add(folder / "fd")

    def watched(self, *named, **options):
        return watched(local_servers(self.path), named, LlmSection(**options), self.path)

    def urls(self, *named, **options):
        return {each.name: each.url.removeprefix("http://") for each in self.watched(*named, **options)}


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Procfs(tmp_path)

    def guarded(call):
        def guard(path, *rest, **options):
            if any(str(path).startswith(str(folder)) for folder in host.hidden):
                raise PermissionError
            return call(path, *rest, **options)

        return guard

    for name in ("listdir", "stat"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    yield host
    host.hidden.clear()


def test_servers_get_stable_names_and_the_address_that_they_listen_on(host):
    host.start(10, "ollama serve", 11434, host=ANY)
    host.start(11, "llama-server", 8080, host="0200007F")
    host.start(12, "llama-server --port 0", 45678)
    host.start(13, "llmster", 41343, 1234)
    host.start(14, "nginx", 8000)
    host.start(15, "vllm serve")
    assert host.urls() == {
        "ollama": "127.0.0.1:11434",
        "llama-server-8080": "127.0.0.2:8080",
        "llama-server": "127.0.0.1:45678",
        "lm-studio": "127.0.0.1:1234",
    }
    assert host.urls(discover=False) == {}


@pytest.mark.parametrize("parent", ["ollama serve", "llama-swap", "lemond", "llmster", "llama-server"])
def test_a_runner_is_no_server_of_its_own(host, parent):
    host.start(10, parent, 9000)
    host.start(11, "sh -c", parent=10)
    host.start(12, "llama-server --port 5800", 5800, parent=11)
    assert list(host.urls().values()) == ["127.0.0.1:9000"]


def test_another_user_s_server_must_own_the_socket_at_its_port(host):
    host.start(10, "ollama serve", 11434, uid=999, unit="ollama.service")
    host.start(11, "llama-server", uid=998)
    host.listen(8080, uid=33)
    host.listen(2222, uid=998)
    assert [(each.name, each.log) for each in host.watched()] == [("ollama", "journal:ollama.service")]


def test_a_server_in_a_container_is_not_taken_for_the_host_s_program_at_that_port(host):
    host.start(10, "llama-server", uid=0)
    (host.path / "10/net").unlink()
    host.listen(8080, uid=0)
    assert host.urls() == {}


def test_one_that_the_settings_name_is_not_watched_twice_and_gets_its_log(host):
    host.start(10, "llama-server --log-file /var/log/a.log", 8080)
    assert [(each.name, each.log) for each in host.watched(LlmTarget("mine", "http://localhost:8080"))] == [
        ("mine", "/var/log/a.log")
    ]
    assert host.urls(LlmTarget.found("llm", "", 60, "/var/log/a.log")) == {"llm": "127.0.0.1:8080"}
    assert list(host.urls(LlmTarget.found("llm", "", 60, "/var/log/b.log"))) == ["llm", "llama-server-8080"]


def test_their_number_is_bounded(host):
    for pid in range(10, 30):
        host.start(pid, "llama-server", 9000 + pid)
    assert len(host.urls()) == 8
