"""The dashboards' panels, as Grafana's own @grafana/data words and colours them."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.support.needs import missing, program

ROOT = Path(__file__).parents[2]
_MODULES = ROOT / ".venv-grafana/node_modules"
_LABEL = re.compile(r"{{(\w+)}}")


def panels():
    """By their dashboard's name and their title."""
    for file in sorted(ROOT.glob("grafana/*.json")):
        for panel in json.loads(file.read_text())["panels"]:
            if panel["type"] != "row":
                yield f"{file.stem}: {panel['title']}", panel


def query(target, instance=".+"):
    variables = {"$job": ".+", "$instance": instance, "$__rate_interval": "1m"}
    return re.sub(r"\$[a-z_]+", lambda name: variables[name[0]], target["expr"])


def legend_labels(target):
    return _LABEL.findall(target["legendFormat"])


def read(prometheus, instance):
    """Each panel with its series as they are now, when that host is chosen."""

    def series(target):
        for labels, value in prometheus.query(query(target, instance)):
            name = _LABEL.sub(lambda found, labels=labels: labels[found[1]], target["legendFormat"])
            yield {"refId": target["refId"], "name": name, "value": value}

    return {
        title: {"panel": panel, "series": [each for target in panel["targets"] for each in series(target)]}
        for title, panel in panels()
    }


def shown(*readings):
    """For each result of `read`, every panel's list of (name, text, colour)."""
    if not (_MODULES / "@grafana/data").exists():
        missing("@grafana/data, which .ci/run installs,")
    done = subprocess.run(
        [program("node"), ROOT / "tests/monitoring/display.cjs"],
        input=json.dumps([each for reading in readings for each in reading.values()]),
        env=os.environ | {"NODE_PATH": str(_MODULES)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    results = iter(json.loads(done.stdout.splitlines()[-1]))
    return [{title: list(map(tuple, next(results))) for title in reading} for reading in readings]
