"""Installing into a folder, with a synthetic systemctl and launchctl. tests/slow has the real systemd."""

import os
import plistlib
import pwd
import ssl
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from latmond.admin.service import Host, service_for
from latmond.admin.service.next_steps import next_steps
from latmond.cli.commands.service import install
from latmond.core.errors import InputError
from latmond.core.files import credential_name
from latmond.daemon.logfile import SIZE_LIMIT
from latmond.export.http.web_config import WebConfig
from latmond.llm.discovery import Server, local_servers
from latmond.settings.model import Web
from tests.support.daemon import LATMOND, eventually, latmond

NOBODY = pwd.getpwnam("nobody")
RUNNING = "\tstate = running\n\tlast exit code = (never exited)"


@pytest.fixture
def calls():
    return []


@pytest.fixture
def host(tmp_path, calls, monkeypatch):
    def run(command):
        calls.append(" ".join(command))
        if command[:2] != ["launchctl", "print"]:
            return 0, ""
        loaded = "bootstrap" in [call for call in calls if call.startswith("launchctl boot")][-1]
        return (0, RUNNING) if loaded else (113, "")

    monkeypatch.setattr("latmond.admin.service.launchd._WATCH_SECONDS", 0)
    (tmp_path / "run/systemd/system").mkdir(parents=True)
    return Host(tmp_path, run, list, 0, "/opt/my env/100%/python", (Path("/usr/bin/env"),))


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


def test_systemd_keeps_settings_state_and_the_drop_in_until_a_purge(host, calls):
    kept = ["etc/latmond/latmond.toml", "var/lib/private/latmond/latmond.db"]
    for name in kept:
        (host.root / name).parent.mkdir(parents=True)
        (host.root / name).touch()
    service = service_for(host, user=False, manager="systemd")
    service.check()
    service.install(True)
    service.install(None)
    assert calls[-1] == "systemctl restart latmond.service"
    assert 'ExecStart="/opt/my env/100%%/python" -P -m latmond run\n' in service.file.read_text()
    service.remove(purge=False)
    assert files(host.root) == sorted([*kept, "etc/systemd/system/latmond.service.d/other-users.conf"])
    service.remove(purge=True)
    assert files(host.root) == []


def test_a_service_that_does_not_start_gives_its_reason(host):
    failing = replace(host, run=lambda command: (int("restart" in command), "address already in use"))
    with pytest.raises(InputError, match="does not start: address already in use"):
        service_for(failing, user=False, manager="systemd").install(None)


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_refusals_come_before_any_change(host, calls, manager, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "nobody")
    (private := host.root / "private").mkdir(mode=0o700)
    for changed, words in (({"uid": NOBODY.pw_uid}, "takes root"), ({"program": (private,)}, "cannot read")):
        with pytest.raises(InputError, match=words):
            service_for(replace(host, **changed), user=False, manager=manager).check()
    assert calls == []


def test_a_mac_s_daemon_runs_as_the_workload_s_user_and_stays_so(host, calls, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "root")
    serving = replace(host, servers=lambda: [Server("ollama", NOBODY.pw_uid, 1, ())])
    service_for(serving, user=False, manager="launchd").install(None)
    service = service_for(host, user=False, manager="launchd")
    job = plistlib.loads(service.text().encode())
    assert (job["UserName"], job["ProcessType"]) == ("nobody", "Interactive")
    assert job["ProgramArguments"][0] == host.python
    assert job["ProgramArguments"][-1] == f"{NOBODY.pw_dir}/Library/Logs/latmond/latmond.log"
    assert job["StandardErrorPath"] == job["ProgramArguments"][-1]
    assert f"sudo -u nobody mkdir -p {host.at(job['StandardErrorPath']).parent}" in calls
    assert f"launchctl bootstrap system {service.file}" in calls
    host.at(NOBODY.pw_dir).joinpath("Library/Application Support/latmond").mkdir(parents=True)
    assert len(service.remove(purge=True)) == 2


@pytest.mark.parametrize(
    ("report", "logged", "reason"),
    [
        ("state = running\nlast exit code = 2", "address already in use\n", "address already in use"),
        ("state = spawn scheduled\nlast exit code = 78: EX_CONFIG", "", "last exit code = 78"),
        ("state = not running", "", "launchd has not run it"),
    ],
)
def test_a_mac_s_daemon_that_does_not_start_gives_its_reason(host, calls, report, logged, reason):
    (log := host.at(NOBODY.pw_dir) / "Library/Logs/latmond/latmond.log").parent.mkdir(parents=True)
    log.write_text("an old line\n")
    reports = iter([RUNNING] * 3)

    def run(command):
        if "bootstrap" in command:
            log.write_text(log.read_text() + logged)
        status, output = host.run(command)
        return status, output and next(reports, report)

    with pytest.raises(InputError, match=f"does not start: {reason}"):
        service_for(replace(host, run=run), user=False, manager="launchd", run_as="nobody").install(None)
    assert calls[-2] == "launchctl bootout system/latmond"


def test_a_purge_with_no_plist_guesses_no_user(host, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "root")
    mine, theirs = (host.at(pwd.getpwnam(name).pw_dir) / ".config/latmond" for name in ("root", "nobody"))
    for folder in (mine, theirs):
        folder.mkdir(parents=True)
    serving = replace(host, servers=lambda: [Server("ollama", NOBODY.pw_uid, 1, ())])
    assert service_for(serving, user=False, manager="launchd").remove(purge=True) == [mine]
    assert service_for(host, user=False, manager="launchd", run_as="nobody").remove(purge=True) == [theirs]


def test_the_printed_scrape_job_is_yaml_and_its_files_exist(tmp_path):
    lines = list(next_steps(Web(listen_address="10.0.0.5:9999"), WebConfig(), tmp_path / "none", ()))
    config = yaml.safe_load(
        "\n".join(line for line in lines if line.startswith("  ") and ".json" not in line)
    )
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": ["10.0.0.5:9999"]}]
    named = [Path(line.strip(" #")) for line in lines if line.strip(" #").startswith("/")]
    assert [path.is_file() for path in named] == [True] * 5


def test_a_real_process_is_found_as_a_server(spawn, tmp_path):
    (script := tmp_path / "mlx_lm.server").write_text("input()")
    child = spawn(sys.executable, script, stdin=subprocess.PIPE)
    [found] = eventually(lambda: [each for each in local_servers() if each.pid == child.pid], "the server")
    assert (found.name, found.uid) == ("mlx_lm.server", os.getuid())


def test_print_shows_either_manager_s_file():
    assert "Type=notify" in latmond("service", "print", "--manager", "systemd", "--user").stdout
    assert "UserName" in plistlib.loads(latmond("service", "print", "--manager", "launchd").stdout.encode())


def test_the_log_file_is_bounded_even_when_every_start_fails(tmp_path):
    (log := tmp_path / "latmond.log").write_bytes(b"x" * SIZE_LIMIT)
    done = subprocess.run([*LATMOND, "run", "--log.file", log, "--canary.duty", "7"], capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"")
    assert log.read_text().startswith("latmond: canary.duty")
    assert log.with_suffix(".log.1").stat().st_size == SIZE_LIMIT


def test_the_log_file_rotates_while_the_daemon_runs(tmp_path, spawn):
    (log := tmp_path / "latmond.log").write_bytes(b"x" * (SIZE_LIMIT - 1))
    quiet = ["--canary.cpu", "off", "--canary.gpu", "off", "--web.listen-address", "127.0.0.1:0"]
    daemon = spawn(*LATMOND, "run", "--log.file", log, *quiet)
    eventually(log.with_suffix(".log.1").exists, "a rotation")
    daemon.terminate()
    assert daemon.wait() == 0
    assert '"stopped"' in log.read_text()


def test_a_link_to_the_log_file_stays_a_link(tmp_path):
    (log := tmp_path / "real.log").write_bytes(b"x" * SIZE_LIMIT)
    (link := tmp_path / "link").symlink_to(log)
    subprocess.run([*LATMOND, "run", "--log.file", link, "--canary.duty", "7"], check=False)
    assert link.is_symlink()
    assert log.read_text().startswith("latmond: canary.duty")


@pytest.mark.skipif(sys.platform == "darwin", reason="it installs systemd's unit")
def test_a_wrong_web_file_leaves_the_running_service_alone(host, calls, monkeypatch):
    (folder := host.at("/etc/latmond")).mkdir(parents=True)
    (folder / "latmond.toml").write_text('[web]\nconfig_file = "web.yml"')
    (folder / "web.yml").write_text("basic_auth_users: {me: plain}")
    monkeypatch.setattr("latmond.admin.service.Host", lambda: host)
    monkeypatch.setattr(Host, "check_reach", lambda *_: None)  # The test's folder is private.
    with pytest.raises(InputError, match="no bcrypt hash"):
        install()
    assert calls == []


def test_the_printed_scrape_job_has_the_credentials_that_the_daemon_wants(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_REQUIRED
    lines = next_steps(Web(listen_address=":9999"), WebConfig(tls, {"no": b""}), tmp_path / "none", ())
    [job] = yaml.safe_load("\n".join(line for line in lines if line.startswith("      ")))
    assert (job["scheme"], job["basic_auth"]["username"]) == ("https", "no")
    assert list(job["tls_config"]) == ["ca_file", "cert_file", "key_file"]


def test_sudo_with_user_is_refused(host, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "nobody")
    with pytest.raises(InputError, match="without sudo"):
        service_for(host, user=True, manager="systemd").check()


@pytest.mark.parametrize("text", ["<plist><dict>", "<plist><array/></plist>"])
def test_a_damaged_plist_can_be_removed(host, text):
    (file := host.at("/Library/LaunchDaemons/latmond.plist")).parent.mkdir(parents=True)
    file.write_text(text)
    assert service_for(host, user=False, manager="launchd").remove(purge=False) == [file]


@pytest.mark.parametrize("closed", ["etc", "etc/100% key"])
def test_what_the_service_cannot_read_becomes_a_credential_until_it_can(host, closed):
    (key := host.at("/etc/100% key")).parent.mkdir()
    key.touch()
    (link := host.at("/link")).symlink_to(key)
    for path in (host.root, key.parent, key):
        path.chmod(0o755)
    (host.root / closed).chmod(0o700)
    service = service_for(host, user=False, manager="systemd")
    service.install(None, [key, link], {"tls"})
    folder, written = service.file.parent, f"{host.root}/etc/100%% key"
    drop_in = (folder / "latmond.service.d/secrets.conf").read_text()
    assert f"LoadCredential={credential_name(key)}:{written}\n" in drop_in
    watched = (folder / "latmond-secrets.path").read_text().split("\nPathChanged=")[1:]
    assert watched == [written, str(link), f"{host.root}\n"]
    assert "config check --keeps tls --config" in (folder / "latmond-secrets.service").read_text()
    (host.root / closed).chmod(0o755)
    service.install(None, [key, link])
    assert files(folder) == ["latmond.service"]


def test_a_key_that_a_mac_s_user_cannot_read_is_refused_with_the_fix(host):
    unreadable = ("sudo", "-u", "nobody", "test", "-r", "/my key")
    host = replace(host, run=lambda command: (int(command == unreadable), ""))
    service = service_for(host, user=False, manager="launchd", run_as="nobody")
    service.check_files([Path("/other")])
    with pytest.raises(InputError, match="sudo chown nobody '/my key'; sudo chmod 600 '/my key'"):
        service.check_files([Path("/my key")])


@pytest.mark.skipif(sys.platform == "darwin", reason="it installs systemd's unit")
def test_install_wants_each_key_file_but_no_variable_or_model(host, calls, monkeypatch, capsys):
    (folder := host.at("/etc/latmond")).mkdir(parents=True)
    (folder / "latmond.toml").write_text(
        'llms = [{url = "a:1", api_key_file = "key"}, {url = "a:2", api_key_env = "NOT_SET"}]\n'
        'canaries = [{backend = "onnx", model = "gone.onnx"}]'
    )
    monkeypatch.setattr("latmond.admin.service.Host", lambda: host)
    monkeypatch.setattr(Host, "check_reach", lambda *_: None)  # The test's folder is private.
    with pytest.raises(
        InputError, match="key: No such file or directory\\. Put the server's key in that file"
    ):
        install()
    assert calls == []
    (folder / "key").write_text("hunter2")
    install()
    assert calls[-1] == "systemctl restart latmond.service"
    drop_in = host.at("/etc/systemd/system/latmond.service.d/secrets.conf").read_text()
    assert (f":{folder}/key\n" in drop_in, "hunter2" in drop_in) == (True, False)
    assert "gone.onnx" in capsys.readouterr().err


def test_server_logs_are_offered_until_they_are_shared_and_never_through_a_link(host):
    (log := host.root.resolve() / "home/me/a.log").parent.mkdir(parents=True)
    log.touch(0o600)
    (link := log.with_name("link.log")).symlink_to(log)
    service, named = service_for(host, user=False, manager="systemd"), [str(log), str(link), "journal:ollama"]
    drop_in = host.root / "etc/systemd/system/latmond.service.d/server-logs.conf"
    assert service.hidden_logs(named) == [str(log), "journal:ollama"]
    [warning] = service.share_logs(named, allowed=True)
    assert ("chmod o+r" in warning, service.hidden_logs(named)) == (True, [])
    assert drop_in.read_text().endswith(f'ProtectHome=tmpfs\nBindReadOnlyPaths="-{log}"\n')
    service.share_logs(named, allowed=False)
    assert not drop_in.exists()
