"""TLS, client certificates and passwords, with the real daemon, `status` and Prometheus."""

import json
import socket
import ssl
import subprocess
from contextlib import closing, suppress
from http.client import HTTPSConnection

import bcrypt
import psutil
import pytest
import trustme

from latmond.core.errors import InputError
from latmond.export.http.tls import MAX_HANDSHAKES
from latmond.export.http.web_config import load_web_config
from tests.support.crowd import Crowd
from tests.support.daemon import eventually, get, latmond
from tests.support.needs import program
from tests.support.prometheus import free_port

HASH = bcrypt.hashpw("sécret".encode(), bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
TLS = "tls_server_config:\n  cert_file: server.pem\n  key_file: server.pem\n"
CLIENTS = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.pem\n"
USERS = f"basic_auth_users:\n  no: {HASH}\n"


def issue(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in (("server", "127.0.0.1"), ("client", "client")):
        authority.issue_cert(subject).private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    issue(tmp_path)
    (tmp_path / "password").write_bytes("\ufeffsécret\r\n".encode())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def serve(start, folder):
    def serve(text):
        (folder / "web.yml").write_text(text)
        return start("--canary.cpu", "off", "--web.config.file", folder / "web.yml")

    return serve


def ask(url, *flags):
    done = latmond("status", "--url", url, *flags)
    assert done.stderr.count("\n") == (done.returncode == 2)
    return done.stderr or "ok"


def test_status_needs_every_credential_and_says_which(serve):
    url = serve(TLS + CLIENTS + USERS).url
    trusting = ["--ca-file", "ca.pem"]
    known = [*trusting, "--cert-file", "client.pem"]
    assert "https://" in ask(url.replace("https", "http")).partition("want")[2]
    assert "not trusted" in ask(url)
    assert "--cert-file" in ask(url, *trusting)
    assert "pass --user" in ask(url, *known)
    assert ask(url, *known, "--user", "no", "--password-file", "password") == "ok"
    for login in ("no:hunter2", "other:s%C3%A9cret"):
        refused = ask(url.replace("//", f"//{login}@"), *known)
        assert "is wrong" in refused
        assert "@" not in refused


def test_prometheus_accepts_the_same_file_and_scrapes(serve, folder, spawn):
    url = serve(TLS + CLIENTS + USERS.replace("no:", '"no":')).url
    subprocess.run([program("promtool"), "check", "web-config", "web.yml"], check=True)
    job = {
        "job_name": "latmond",
        "scheme": "https",
        "tls_config": {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.pem"},
        "basic_auth": {"username": "no", "password": "sécret"},
        "static_configs": [{"targets": [url.removeprefix("https://")]}],
    }
    (folder / "p.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    spawn(
        program("prometheus"),
        "--config.file=p.yml",
        f"--web.listen-address={address}",
        stderr=subprocess.DEVNULL,
    )

    def scraped():
        with suppress(OSError):
            return json.load(get(f"http://{address}/api/v1/query?query=latmond_build_info"))["data"]["result"]

    assert eventually(scraped, "a scrape")[0]["metric"]["job"] == "latmond"


def test_a_renewed_certificate_is_taken_up_and_a_broken_file_is_not(serve, folder):
    daemon = serve(TLS)
    issue(folder)
    eventually(lambda: ask(daemon.url, "--ca-file", "ca.pem") == "ok", "the new certificate")
    (folder / "web.yml").write_text("")
    eventually(lambda: any("takes a reload" in line["event"] for line in daemon.lines()), "the complaint")
    assert ask(daemon.url, "--ca-file", "ca.pem") == "ok"


def test_handshakes_that_never_begin_are_bounded_and_block_nobody(serve):
    daemon = serve(TLS)
    address = "127.0.0.1", int(daemon.url.rpartition(":")[2])
    context = ssl.create_default_context(cafile="ca.pem")
    with Crowd(address[1]) as stack:  # It raises the limit on descriptors, which is 256 on a Mac.
        for count in range(700):
            client = stack.enter_context(socket.create_connection(address))
            if count % 50 == 0:
                stack.enter_context(context.wrap_socket(client, server_hostname=address[0]))
        assert ask(daemon.url, "--ca-file", "ca.pem") == "ok"
        assert psutil.Process(daemon.process.pid).num_fds() < MAX_HANDSHAKES + 50
    assert [line["event"] for line in daemon.lines() if line["level"] == "error"] == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rate_limit:\n  burst: 5\n", "does not implement `rate_limit`"),
        (TLS + "  cipher_suites: [a]\n", "does not implement `cipher_suites`"),
        (TLS + "  client_auth_type: RequireAnyClientCert\n", "latmond implements NoClientCert"),
        (TLS + "  client_ca_file: ca.pem\n", "go together"),
        (TLS + "  max_version: TLS10\n", "TLS12, TLS13"),
        (TLS + TLS, "repeated"),
        (TLS.replace("key_file: server", "key_file: client"), "no matching pair"),
        (TLS.replace("key_file: server", "key_file: gone"), "gone.pem: No such file"),
        (TLS + CLIENTS.replace("ca.pem", "password"), "no certificate"),
        ("basic_auth_users:\n  me: hunter2\n", "no bcrypt hash"),
        ("basic_auth_users:\n  me: hunter2: [\n", "not valid YAML, at line 2"),
        ("http_server_config: {headers: {Server: me}}", "does not implement `Server`"),
        ("- a\n", "expected keys"),
    ],
)
def test_what_is_not_implemented_or_wrong_is_refused(folder, text, words):
    (folder / "web.yml").write_text(text)
    with pytest.raises(InputError, match=words) as caught:
        load_web_config(folder / "web.yml")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(folder, encoding):
    (folder / "web.yml").write_bytes((TLS + USERS).replace("\n", "\r\n").encode(encoding))
    assert load_web_config(folder / "web.yml").users == {"no": HASH.encode()}


def test_pasted_spaces_are_layout_except_inside_a_name(folder):
    users = f"basic_auth_users: \n  a_b: {HASH} # it's me\n  'c: _d': {HASH}\n".replace(" ", "\xa0")
    (folder / "web.yml").write_text(users.replace("a_b", "a\xa0b"))
    assert list(load_web_config(folder / "web.yml").users) == ["a\xa0b", "c:\xa0_d"]


def test_a_file_shared_with_other_exporters_is_served(serve):
    extras = "  client_ca_file: null\n  prefer_server_cipher_suites: true\n  min_version: TLS10\n"
    url = serve(TLS + extras + "http_server_config: {http2: false, headers: {X-Frame-Options: deny}}").url
    context = ssl.create_default_context(cafile="ca.pem")
    with closing(HTTPSConnection(url.partition("//")[2], context=context, timeout=20)) as connection:
        connection.request("GET", "/metrics")
        assert connection.getresponse().headers["X-Frame-Options"] == "deny"


def test_the_clients_authority_may_be_an_intermediate_one(serve, folder):
    root = trustme.CA()
    ours, sibling = root.create_child_ca(), root.create_child_ca()
    ours.cert_pem.write_to_path(folder / "clients.pem")
    url = serve(TLS + CLIENTS.replace("ca.pem", "clients.pem")).url
    for authority, admitted in ((ours, True), (sibling, False)):
        authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
        assert (ask(url, "--ca-file", "ca.pem", "--cert-file", "client.pem") == "ok") is admitted


def test_a_certificate_that_is_copied_after_the_file_names_it_is_taken_up(serve, folder):
    daemon = serve(TLS)
    (folder / "web.yml").write_text(TLS.replace("server.pem", "new/server.pem"))
    eventually(lambda: any("No such file" in line["event"] for line in daemon.lines()), "the complaint")
    (folder / "new").mkdir()
    issue(folder / "new")
    eventually(lambda: ask(daemon.url, "--ca-file", "new/ca.pem") == "ok", "the new certificate")
    assert sum("No such file" in line["event"] for line in daemon.lines()) == 1


def test_half_a_file_does_not_end_the_check_of_clients(serve, folder):
    daemon = serve(TLS + CLIENTS)
    (folder / "web.yml").write_text(TLS)
    eventually(lambda: any("takes a reload" in line["event"] for line in daemon.lines()), "the complaint")
    assert "--cert-file" in ask(daemon.url, "--ca-file", "ca.pem")


def test_status_trusts_the_server_s_own_certificate_and_knows_a_wrong_name(serve):
    url = serve(TLS).url
    assert ask(url, "--ca-file", "server.pem") == "ok"
    assert "issued for" in ask(url.replace("127.0.0.1", "localhost"), "--ca-file", "ca.pem")
    assert "no matching pair" in ask(url, "--cert-file", "ca.pem")
