"""`make dashboards` for real, beside a real daemon under real load. It needs Docker on Linux."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.monitoring.alerts import ALERTS
from tests.support.alertmanager import webhook
from tests.support.daemon import eventually, get
from tests.support.needs import linux_only, program
from tests.support.prometheus import free_port

pytestmark = linux_only

ROOT = Path(__file__).parents[2]
BUSY_LOOP = "import time\nend = time.time() + 600\nwhile time.time() < end: pass"
SLOW = "LatmondSaturated"


def test_the_stack_delivers_an_alert_and_its_end(start, spawn, tmp_path):
    program("docker")
    daemon = start("--alerts.wait", "10s")
    host = daemon.url.removeprefix("http://")
    # A copy with its own name and ports leaves alone any stack that already runs here.
    for folder in ("deploy", "grafana"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("local"))
    shutil.copy(ROOT / "Makefile", tmp_path)
    config = tmp_path / "deploy/prometheus/prometheus.yml"
    config.write_text(config.read_text().replace("127.0.0.1:19743", host))
    ports = {f"{name}_PORT": str(free_port()) for name in ("GRAFANA", "PROMETHEUS", "ALERTMANAGER")}

    def grafana(path):
        try:
            return json.load(get(f"http://127.0.0.1:{ports['GRAFANA_PORT']}/api/{path}"))
        except OSError:
            return None

    def grafana_rules():
        [group] = grafana("prometheus/grafana/api/v1/rules")["data"]["groups"]
        return {rule["name"]: rule for rule in group["rules"]}

    with webhook() as receiver:
        env = os.environ | ports | {"COMPOSE_PROJECT_NAME": "latmond-test", "ALERT_URL": receiver.url}

        def run(*command):
            subprocess.run(command, cwd=tmp_path, env=env, check=True)

        def states():
            return [dict(message)[SLOW] for message in receiver.told(host) if SLOW in dict(message)]

        compose = "docker", "compose", "-f", "deploy/compose.yaml", "--profile", "alerts"
        try:
            run("make", "dashboards")
            eventually(lambda: len(grafana("search?type=dash-db") or ()) == 3, "Grafana's dashboards", 180)
            daemon.until(lambda m: set(m.all("saturation_state", state="healthy")) == {1}, 180)
            loops = [spawn(sys.executable, "-S", "-c", BUSY_LOOP) for _ in range(4 * os.cpu_count())]
            eventually(states, daemon.status, 240)
            eventually(lambda: grafana_rules()[SLOW]["state"] == "firing", grafana_rules, 120)
            rules = grafana_rules()
            for loop in loops:
                loop.kill()
            eventually(lambda: "resolved" in states(), daemon.status, 240)
        finally:
            run(*compose, "logs", "--tail", "50")
            run(*compose, "down", "--volumes")
    assert states() == ["firing", "resolved"]
    assert rules.keys() > {alert.name for alert in ALERTS}
    assert "error" not in {rule["health"] for rule in rules.values()}
    assert "Cause: " in rules[SLOW]["alerts"][0]["annotations"]["description"]
