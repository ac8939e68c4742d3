"""Real daemons, a real Prometheus with the shipped configuration, and a real Alertmanager.

Two daemons read synthetic trees, so that nothing else on this machine is their trouble. Real busy loops slow
the canaries of one, and a thread plays a leak in the other. The third reads this machine's /proc, but not its
/sys, where a battery would excuse its silence.
"""

import itertools
import json
import os
import re
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from latmond.admin.demo.children import stand_in
from latmond.core.units import GIB, MIB
from tests.support import grafana
from tests.support.alertmanager import about, start_alertmanager, webhook
from tests.support.daemon import eventually, get
from tests.support.llm import llama_server, ollama, serving, tokens
from tests.support.needs import linux_only
from tests.support.procfs import small_host
from tests.support.prometheus import Prometheus, free_port
from tests.support.strix_halo import strix_halo

pytestmark = [linux_only, pytest.mark.alone]

ROOT = Path(__file__).parents[2]
NEVER_HAPPENED = "latmond_canary_upgrade_ratio"
BUSY_LOOP = "import time\nend = time.time() + 200\nwhile time.time() < end: pass"
SLOW = "LatmondSaturated"
# Waits are cut short, and a young baseline may meet its peers. Every threshold stands.
HURRIED = {
    r"for: 5m": "for: 2s",
    r"interval: \w+": "interval: 500ms",
    r":15s\]": ":1s]",
    r"provisional == 0": "provisional",
}


@contextmanager
def playing(halo, leaky):
    """Gives the list for the busy loops, which the tree of `halo` shows as train.py."""
    loops, done = [], threading.Event()

    def play():
        began = last = time.monotonic()
        load = 0
        while not done.wait(0.02):
            now = time.monotonic()
            load, last = load + bool(loops) * (now - last), now
            halo.pressure("cpu", 12 + 0.9 * load)
            halo.process(900, "python3", ["python3", "/srv/train.py"], rss=2 * GIB, cpu=15 + 4 * load)
            leaky.process(950, "hoarder", rss=GIB + int(50 * MIB * (now - began)))

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield loops
    finally:
        done.set()
        thread.join()


@contextmanager
def llm_settings(folder):
    """A synthetic llama-server with traffic of its own, a synthetic Ollama, and the demo's stand-in."""
    counts = itertools.count()

    def exposition():
        reads = next(counts)
        counted = {"tokens_predicted_total": 100 * reads, "tokens_predicted_seconds_total": 2 * reads}
        return llama_server(requests_deferred=0, **counted)["/metrics"]

    timings = {"prompt_n": 50, "prompt_ms": 1, "predicted_ms": 1}
    routes = llama_server() | {"/metrics": exposition, "/v1/chat/completions": tokens(timings=timings)}
    with serving(routes) as llama, serving(ollama()) as other, stand_in(0.05) as chat:
        text = "".join(
            f'[[llms]]\nurl = "{each.url}"\nmode = "active"\ninterval = 0.5\n' for each in (llama, other)
        )
        text += f'[[llms]]\nurl = "{chat.url}"\nlog = "{chat.log}"\nmode = "passive"\ninterval = 0.5\n'
        chat.advance()
        (folder / "llms.toml").write_text(text)
        yield folder / "llms.toml"


def shipped_config(folder, addresses, alertmanager):
    for rules in (ROOT / "deploy/prometheus").glob("*.rules.yml"):
        text = rules.read_text()
        for slow, fast in HURRIED.items():
            text = re.sub(slow, fast, text)
        (folder / rules.name).write_text(text)
    hosts = [{"targets": [address], "labels": {"instance": name}} for name, address in addresses.items()]
    hosts[0]["labels"]["sleeps"] = "true"  # The shortened wait for silence is less than its restart takes.
    for name, targets in (("targets", hosts[1:]), ("alertmanagers", [{"targets": [alertmanager]}])):
        (folder / name).mkdir()
        (folder / name / "test.yml").write_text(json.dumps(targets))
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["scrape_configs"][0]["static_configs"] = hosts[:1]
    config["alerting"]["alertmanagers"][0]["file_sd_configs"][0]["files"].remove(
        "/etc/stack-alertmanager.yml"
    )
    return config | {"global": {"scrape_interval": "500ms"}}


def check_queries(prometheus, *, of_servers):
    for title, panel in grafana.panels():
        for target in panel["targets"]:
            query = grafana.query(target)
            if query.startswith(NEVER_HAPPENED):
                assert prometheus.query(query) == []
            elif ("latmond_llm_" in query) == of_servers:
                rows = prometheus.until(query, 20, lambda title=title: title)
                assert all(label in row for row, _ in rows for label in grafana.legend_labels(target)), title


def check_rules(prometheus):
    groups = json.load(get(f"http://{prometheus.address}/api/v1/rules"))["data"]["groups"]
    assert {rule["health"] for each in groups for rule in each["rules"]} == {"ok"}
    [group] = yaml.safe_load((ROOT / "grafana/provisioning/alerting/latmond.yml").read_text())["groups"]
    found = {
        (rule["title"], each["refId"]): {row.get("instance"): row for row, _ in prometheus.query(expr)}
        for rule in group["rules"]
        for each in rule["data"]
        if (expr := each["model"].get("expr"))
    }
    assert found[SLOW, "B"]["halo"]["summary"]
    assert found["LatmondSilent", "A"].keys() == {"real"}


def check_panels(*readings):
    every = healthy, slow, leaking, silent, nothing = grafana.shown(*readings)

    def seen(host, *titles):
        return [(text, colour) for title in titles for _, text, colour in host[title]]

    top = [f"host: {title}" for title in ("Is it slow?", "Why?", "Who?", "When does memory run out?")]
    blank, no_forecast = ("-", "text"), ("no forecast", "text")
    assert seen(healthy, *top) == [("healthy", "green"), blank, blank, no_forecast]
    assert seen(slow, *top) == [
        ("saturated", "red"),
        ("contention", "text"),
        ("train.py", "text"),
        no_forecast,
    ]
    assert seen(silent, *top) == [("silent", "yellow"), blank, blank, no_forecast]
    [who, (left, colour)] = seen(leaking, *top[2:])
    assert (who, bool(re.fullmatch(r"[\d.]+ (s|mins?)", left)), colour) == (
        ("hoarder leaks", "text"),
        True,
        "red",
    )

    counts = [f"fleet: {title}" for title in ("Hosts", "Silent", "Saturated", "Failing")]
    one, none, bad = ("1", "text"), ("0", "green"), ("1", "red")
    assert seen(healthy, *counts) == [one, none, none, none]
    assert seen(slow, *counts) == [one, none, bad, none]
    assert seen(silent, *counts) == [("0", "yellow"), bad, blank, blank]
    assert seen(nothing, *counts, "fleet: Leaking") == [("0", "yellow"), *[blank] * 4]
    for host in (healthy, slow, silent):
        assert seen(host, "fleet: Hosts, worst first")[0] == seen(host, top[0])[0]
    assert set(seen(slow, "host: State")) == {("saturated", "red")}
    assert ("alarm", "red") in seen(slow, "host: Signals")
    assert "train.py" in seen(slow, "host: What to do")[0][0]

    for title, panel in grafana.panels():
        assert all(text and "NaN" not in text for host in every for text, _ in seen(host, title)), title
        if panel["type"] in ("stat", "state-timeline"):
            assert not {colour for _, colour in seen(healthy, title)} & {"red", "orange", "yellow"}, title
            assert "green" not in {colour for _, colour in seen(silent, title) + seen(nothing, title)}, title


def panels_while(prometheus, state):
    """Read again if the state has changed meanwhile."""
    holds = f'min(latmond_saturation_state{{instance="halo",state="{state}"}}) == 1'
    while True:
        prometheus.until(holds, 90)
        found = grafana.read(prometheus, "halo")
        if prometheus.query(holds):
            return found


def test_an_incident_is_two_messages_and_every_panel_shows_it(start, spawn, tmp_path):
    trees = {"halo": strix_halo(tmp_path / "halo"), "leaky": small_host(tmp_path / "leaky")}
    trees["leaky"].process(950, "hoarder", rss=GIB)
    addresses = {host: f"127.0.0.1:{free_port()}" for host in (*trees, "real")}
    # One daemon under three names makes a group of peers.
    addresses |= dict.fromkeys(("peer-1", "peer-2"), addresses["halo"])

    def start_on(host, *flags):
        tree = trees[host]
        paths = "--path.procfs", tree.procfs, "--path.sysfs", tree.sysfs, "--state-dir", tree.root / "state"
        return start(*paths, "--web.listen-address", addresses[host], "--alerts.wait", "1s", *flags)

    with ExitStack() as stack:
        receiver = stack.enter_context(webhook())
        config = shipped_config(
            tmp_path, addresses, start_alertmanager(spawn, tmp_path, receiver.url, "300ms")
        )
        prometheus = stack.enter_context(Prometheus(tmp_path, **config))
        loops = stack.enter_context(playing(*trees.values()))
        llms = stack.enter_context(llm_settings(tmp_path))
        start_on("leaky", "--canary.cpu", "off")
        halo = start_on("halo")
        flags = "--canary.cpu", "off", "--sample.interval", "1s", "--path.sysfs", trees["leaky"].sysfs
        real = start(*flags, "--config", llms, "--web.listen-address", addresses["real"])

        def until(check):
            eventually(check, lambda: f"{receiver.received}\n{halo.status()}", 90)

        prometheus.until('latmond_daemon_memory_bytes{instance="real"}', 60)
        check_queries(prometheus, of_servers=True)
        assert real.stop() == 0
        healthy = panels_while(prometheus, "healthy")

        receiver.down = True
        loops += [spawn(sys.executable, "-S", "-c", BUSY_LOOP) for _ in range(4 * os.cpu_count())]
        until(lambda: about("halo", receiver.refused))
        receiver.down = False
        until(lambda: receiver.told("halo"))
        # Only the real load can slow a canary.
        prometheus.until('latmond_saturation_signal{instance="halo",signal!="pressure"} == 1', 60)

        # It would make what follows take several times as long. The tree goes on showing it.
        for loop in loops:
            loop.send_signal(signal.SIGSTOP)
        prometheus.until('latmond_host_diagnosis_info{instance="halo",culprit="train.py"}', 60)
        slow = panels_while(prometheus, "saturated")

        halo.process.kill()
        prometheus.until('up{instance="halo"} == 0', 20)
        halo = start_on("halo")
        prometheus.until('latmond_host_state{instance="halo",state="saturated"} == 1', 60)
        check_queries(prometheus, of_servers=False)
        check_rules(prometheus)
        assert receiver.told("halo") == [[(SLOW, "firing")]]

        while loops:
            loops.pop().kill()
        until(lambda: receiver.told("leaky") and receiver.told("real"))
        check_panels(healthy, slow, *(grafana.read(prometheus, host) for host in ("leaky", "real", "none")))
        until(lambda: len(receiver.told("halo")) > 1)
        time.sleep(1)  # Time for a message that should not come.

    assert receiver.told("halo") == [[(SLOW, "firing")], [(SLOW, "resolved")]]
    assert receiver.told("leaky") == [[("LatmondMemoryExhaustionSoon", "firing")]]
    assert receiver.told("real") == [[("LatmondSilent", "firing")]]
    slowed, leaked = (about(host, receiver.received)[0]["alerts"][0] for host in ("halo", "leaky"))
    assert slowed["labels"] == {
        "alertname": SLOW,
        "job": "latmond",
        "instance": "halo",
        "severity": "warning",
    }
    assert re.match(
        r"halo: \w.* Cause: contention\. Culprit: train\.py\. \w", slowed["annotations"]["description"]
    )
    assert "hoarder" in leaked["annotations"]["description"]
