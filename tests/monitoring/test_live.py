"""Real daemons, a real Prometheus with the shipped configuration, and a real Alertmanager.

Two daemons read synthetic trees, in which a thread plays a load and a leak. The third reads this
machine's /proc, but not its /sys, where a battery would excuse its silence.
"""

import itertools
import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from latmond.admin.demo.children import stand_in
from latmond.core.units import GIB, MIB
from tests.support.daemon import eventually, get
from tests.support.llm import llama_server, ollama, serving, tokens
from tests.support.needs import linux_only, program
from tests.support.procfs import small_host
from tests.support.prometheus import Prometheus, free_port
from tests.support.strix_halo import strix_halo

pytestmark = [linux_only, pytest.mark.alone]

ROOT = Path(__file__).parents[2]
VARIABLES = {"$job": ".+", "$instance": ".+", "$__rate_interval": "1m"}
NEVER_HAPPENED = "latmond_canary_upgrade_ratio"
# Waits are cut short, and a young baseline may meet its peers. Every threshold stands.
HURRIED = {
    r"for: \w+": "for: 3s",
    r"interval: \w+": "interval: 1s",
    r'(?<="saturated"})\[5m\]': "[4s]",
    r"offset 1m": "offset 1s",
    r":15s\]": ":1s]",
    r"provisional == 0": "provisional",
}


@contextmanager
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", received
        finally:
            server.shutdown()


@contextmanager
def playing(halo, leaky):
    """Gives the event that sets train.py loose on the CPU of `halo`."""
    loaded, done = threading.Event(), threading.Event()

    def play():
        began = calm_until = time.monotonic()
        while not done.wait(0.02):
            now = time.monotonic()
            calm_until = calm_until if loaded.is_set() else now
            load = now - calm_until
            halo.pressure("cpu", 12 + 0.9 * load)
            halo.process(900, "python3", ["python3", "/srv/train.py"], rss=2 * GIB, cpu=15 + 4 * load)
            leaky.process(950, "hoarder", rss=GIB + int(50 * MIB * (now - began)))

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield loaded
    finally:
        done.set()
        thread.join()


@contextmanager
def llm_settings(folder):
    """A synthetic llama-server with traffic of its own, a synthetic Ollama, and the demo's stand-in."""
    counts = itertools.count(0, 100)

    def exposition():
        counted = {"tokens_predicted_total": next(counts), "tokens_predicted_seconds_total": time.monotonic()}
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


def start_alertmanager(spawn, folder, url):
    config = yaml.safe_load((ROOT / "deploy/alertmanager.example.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][-1]["webhook_configs"] = [{"url": url}]
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    spawn(program("prometheus-alertmanager"), *flags, f"--web.listen-address={address}", cwd=folder)
    return address


def shipped_config(folder, daemons, alertmanager):
    for rules in (ROOT / "deploy/prometheus").glob("*.rules.yml"):
        text = rules.read_text()
        for slow, fast in HURRIED.items():
            text = re.sub(slow, fast, text)
        (folder / rules.name).write_text(text)
    (folder / "targets").mkdir()
    hosts = [
        {"targets": [daemon.url.removeprefix("http://")], "labels": {"instance": name}}
        for name, daemon in daemons.items()
    ]
    (folder / "targets/hosts.yml").write_text(json.dumps(hosts[1:]))
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["scrape_configs"][0]["static_configs"] = hosts[:1]
    alerting = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    return config | {"global": {"scrape_interval": "1s"}, "alerting": alerting}


def dashboard_queries():
    for file in ROOT.glob("grafana/*.json"):
        for panel in json.loads(file.read_text())["panels"]:
            for target in panel.get("targets", ()):
                query = re.sub(r"\$[a-z_]+", lambda name: VARIABLES[name[0]], target["expr"])
                yield panel["title"], query, re.findall(r"{{(\w+)}}", target["legendFormat"])


def test_every_query_runs_and_each_incident_reaches_the_webhook_once(start, spawn, tmp_path):
    halo, leaky = strix_halo(tmp_path / "halo"), small_host(tmp_path / "leaky")
    leaky.process(950, "hoarder", rss=GIB)

    def on(tree):
        return "--path.procfs", tree.procfs, "--path.sysfs", tree.sysfs, "--state-dir", tree.root / "state"

    with webhook() as (url, received), playing(halo, leaky) as loaded, llm_settings(tmp_path) as llms:
        daemons = {"leaky": start(*on(leaky), "--canary.cpu", "off"), "halo": start(*on(halo))}
        daemons["real"] = start(
            "--canary.cpu", "off", "--sample.interval", "1s", "--path.sysfs", leaky.sysfs, "--config", llms
        )
        # One daemon under three names makes a group of peers.
        daemons["peer-1"] = daemons["peer-2"] = daemons["halo"]
        config = shipped_config(tmp_path, daemons, start_alertmanager(spawn, tmp_path, url))

        def sent(host):
            alerts = (each for each in received if each["labels"]["instance"] == host)
            return [(each["labels"]["alertname"], each["annotations"]["description"]) for each in alerts]

        with Prometheus(tmp_path, **config) as prometheus:
            prometheus.until('latmond_daemon_memory_bytes{instance="real"}', 60)
            for title, query, labels in dashboard_queries():
                if "latmond_llm_" in query:
                    rows = prometheus.until(query, 20, lambda title=title: title)
                    assert all(label in row for row, _ in rows for label in labels), title
            assert daemons["real"].stop() == 0
            prometheus.until('latmond_canary_slowdown_ratio{instance="halo"}', 90, daemons["halo"].status)
            loaded.set()
            prometheus.until('latmond_host_diagnosis_info{instance="halo",culprit="train.py"}', 60)
            eventually(lambda: all(map(sent, daemons)), lambda: received, 90)

            for title, query, labels in dashboard_queries():
                if query.startswith(NEVER_HAPPENED):
                    assert prometheus.query(query) == []
                    continue
                if "latmond_llm_" in query:
                    continue
                rows = prometheus.until(query, 10, lambda title=title: title)
                assert all(label in row for row, _ in rows for label in labels), title
                if title == "Who?":
                    culprits = {row["instance"]: row["culprit"] for row, _ in rows}
                    assert (culprits["halo"], culprits["leaky"]) == ("train.py", "hoarder leaks")
            groups = json.load(get(f"http://{prometheus.address}/api/v1/rules"))["data"]["groups"]
            assert {rule["health"] for each in groups for rule in each["rules"]} == {"ok"}

            [group] = yaml.safe_load((ROOT / "grafana/provisioning/alerting/latmond.yml").read_text())[
                "groups"
            ]
            found = {
                (rule["title"], each["refId"]): {row["instance"]: row for row, _ in prometheus.query(expr)}
                for rule in group["rules"]
                for each in rule["data"]
                if (expr := each["model"].get("expr"))
            }
    assert found["LatmondSaturated", "B"]["halo"]["culprit"] == "train.py"
    assert found["LatmondSilent", "A"].keys() == {"real"}
    assert [name for name, _ in sent("halo")] == ["LatmondSaturated"]
    assert re.match(r"halo: Cause: \w+\. Culprit: \w.*\. \w", sent("halo")[0][1])
    [(name, text)] = sent("leaky")
    assert (name, text.startswith("leaky: hoarder is leaking")) == ("LatmondMemoryExhaustionSoon", True)
    assert "LatmondSilent" in dict(sent("real"))
