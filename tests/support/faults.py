"""Repeated faults against the real daemon, at any size. Each returns what it measured."""

import signal
import sqlite3
import ssl
import time
from contextlib import closing

import psutil
import trustme

from latmond.core.units import GIB, MIB
from latmond.export.http.server import MAX_CONNECTIONS, MAX_TLS_CONNECTIONS
from latmond.export.http.tls import MAX_HANDSHAKES
from latmond.model.records import Kind
from latmond.store import commands
from latmond.store.database import FILE_NAME
from tests.support.crowd import Crowd
from tests.support.daemon import eventually
from tests.support.procfs import small_host
from tests.support.prometheus import Prometheus


def _kill_within_a_write(daemon, incidents):
    """SQLite's journal exists only during a write. Stopping the daemon first makes sure of the moment."""
    process, deadline = psutil.Process(daemon.process.pid), time.monotonic() + 60
    while time.monotonic() < deadline:
        if incidents.exists():
            process.suspend()
            while any(
                psutil.Process(each.id).status() == psutil.STATUS_RUNNING for each in process.threads()
            ):
                time.sleep(0.001)
            if incidents.exists():
                process.kill()
                daemon.process.wait()
                return
            process.resume()
        time.sleep(0.0002)
    raise AssertionError("the daemon never wrote")


def kills_during_writes(start, folder, count):
    """Each kill is taken for a loss of power, so each start must add one incident and lose none."""
    host, state, stored = small_host(folder / "host"), folder / "state", []
    host.memory(available=2 * GIB)
    for kills in range(count + 1):
        host.write("proc/sys/kernel/random/boot_id", f"00000000-0000-4000-8000-{kills:012}\n")
        daemon = start("--canary.cpu", "off", "--state-dir", state, "--path.procfs", host.procfs)
        metrics = daemon.until(lambda m: m.one("store_up") == 1 and m.one("memory_total_bytes"))
        assert metrics.one("incidents_total", kind="unclean_reboot") == min(kills, 1)
        eventually(
            lambda kills=kills: len(commands.incidents(state)) == kills and _beats(state, kills), "a write"
        )
        before, stored = stored, commands.incidents(state)
        assert stored[1:] == before
        eventually(lambda d=daemon, kills=kills: not kills or d.logged("unclean reboot"), "the line")
        warnings = [line for line in daemon.lines() if line["level"] != "info"]
        faults = [line["event"] for line in warnings if line.get("alert") != "LatmondUncleanReboot"]
        assert faults == ["unclean reboot"][:kills]
        if kills < count:
            _kill_within_a_write(daemon, state / f"{FILE_NAME}-journal")
    assert {incident.kind for incident in stored} == {Kind.UNCLEAN_REBOOT}
    assert _query(state, "PRAGMA integrity_check") == [("ok",)]
    return {"kills": count, "incidents kept": len(stored)}


def _query(state, statement):
    with closing(sqlite3.connect(state / FILE_NAME, timeout=20)) as db:
        return db.execute(statement).fetchall()


def _beats(state, boot):
    return f"8000-{boot:012}" in str(_query(state, "SELECT record FROM heartbeat"))


def _footprint(daemon):
    """The least of several looks, since a sensor or a scrape holds a descriptor for a moment."""
    process, looks = psutil.Process(daemon.process.pid), []
    for _ in range(5):
        looks.append(
            (process.num_threads(), process.num_fds(), len(process.children()), process.memory_info().rss)
        )
        time.sleep(0.03)
    return dict(
        zip(("threads", "descriptors", "children", "rss"), map(min, zip(*looks, strict=True)), strict=True)
    )


def reloads(start, folder, rounds):
    """Five to a round: new sensors, a new pace, a refused file, no canaries, and the first settings."""
    config, usual = folder / "latmond.toml", "processes.top = 10"
    texts = ("processes.top = 5", 'canary.timeout = "20s"', "processes.top = ", 'canary.cpu = "off"', usual)
    config.write_text(usual)
    daemon, footprints = start("--config", config), []
    daemon.until_probed(1)
    for done in range(rounds):
        for count, text in enumerate(texts, done * len(texts) + 1):
            config.write_text(text)
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda count=count: len(daemon.logged("reload")) == count, "one line for the reload")
            taken = not text.endswith("= ")
            daemon.until(lambda m, taken=taken: m.one("config_last_reload_successful") == taken)
            if "off" in text:
                daemon.until(lambda m: not m.all("saturation_state") and not daemon.workers())
        metrics = daemon.until_probed(1)
        footprints.append(_footprint(daemon))
    first, last = footprints[0], footprints[-1]
    assert last | {"rss": 0} == first | {"rss": 0, "children": 1}
    assert last["rss"] < first["rss"] + 3 * MIB
    assert metrics.one("worker_starts_total") == rounds + 1
    assert sum(metrics.all("canary_failures_total")) == 0
    assert len(daemon.logged("reload")) == rounds * len(texts)
    return {"reloads": rounds * len(texts), "after the first round": first, "after the last": last}


def crowds(start, folder, connections, scrapes):
    """Two daemons, one with TLS, each crowded while one Prometheus scrapes them every second."""
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "web.yml").write_text("tls_server_config: {cert_file: server.pem, key_file: server.pem}")
    daemons = {
        "http": start("--canary.cpu", "off"),
        "https": start(
            "--canary.cpu", "off", "--web.config.file", folder / "web.yml", "--state-dir", folder / "other"
        ),
    }
    jobs = [
        {
            "job_name": scheme,
            "scheme": scheme,
            "scrape_interval": "1s",
            "tls_config": {"ca_file": "ca.pem"},
            "static_configs": [{"targets": [daemon.url.partition("//")[2]]}],
        }
        for scheme, daemon in daemons.items()
    ]
    with Prometheus(folder, scrape_configs=jobs) as prometheus:
        prometheus.until("count(latmond_daemon_open_files) == 2", 60)
        return {
            scheme: _crowd(daemon, scheme, trusting, prometheus, connections, scrapes)
            for scheme, daemon in daemons.items()
        }


def _crowd(daemon, scheme, trusting, prometheus, connections, scrapes):
    def over_time(function, name):
        return prometheus.query(f'{function}_over_time({name}{{job="{scheme}"}}[1h])')[0][1]

    before = _footprint(daemon)
    with Crowd(int(daemon.url.rpartition(":")[2]), trusting if scheme == "https" else None) as crowd:
        crowd.gather(connections)
        wanted = over_time("count", "up") + scrapes
        while over_time("count", "up") < wanted:
            crowd.drip()
            assert set(crowd.oversized()) <= {400, 405, 413, 431, None}
            time.sleep(0.2)
        during = _footprint(daemon)
    eventually(lambda: _footprint(daemon)["descriptors"] <= before["descriptors"], "the descriptors back")
    assert over_time("min", "up") == 1
    files = over_time("max", "latmond_daemon_open_files")
    limit = MAX_CONNECTIONS if scheme == "http" else MAX_TLS_CONNECTIONS + MAX_HANDSHAKES
    assert limit // 2 < files < limit + 200
    assert during["descriptors"] < before["descriptors"] + limit + 20
    assert during["rss"] < before["rss"] + 64 * MIB
    assert len(daemon.logged("too many connections")) == 1
    assert not [line for line in daemon.lines() if line["level"] == "error"]
    return {
        "scrapes": over_time("count", "up"),
        "slowest scrape": over_time("max", "scrape_duration_seconds"),
        "most descriptors": files,
        "rss": (before["rss"], during["rss"]),
    }
