"""The committed dashboards and rules, against the rules of Grafana's dashboard linter and provisioning."""

import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import yaml
from grafana_foundation_sdk.models import units

from latmond.export.metrics.table import METRICS, PREFIX
from latmond.model.verdicts import Cause
from scripts.monitoring.alerts import ALERTS
from scripts.monitoring.files import files
from scripts.monitoring.peers import recording_rules
from scripts.monitoring.promql import SELECTOR
from scripts.monitoring.rules import PROMETHEUS_DOWN

ROOT = Path(__file__).parents[2]
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
UNITS = {value for name, value in vars(units).items() if name[0].isupper() and isinstance(value, str)}
LABELS = {
    PREFIX + metric.name + suffix: {"job", "instance", *metric.source.labels}
    for metric in METRICS
    for suffix in (("_bucket", "_sum", "_count") if metric.type == "histogram" else ("",))
}


@pytest.fixture(params=["host", "fleet", "servers"])
def dashboard(request):
    return json.loads((ROOT / f"grafana/{request.param}.json").read_text())


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def test_the_committed_files_are_current():
    stale = [name for name, content in files().items() if (ROOT / name).read_text("utf-8") != content]
    assert stale == [], "run `make grafana`"


def test_the_frame_and_its_variables(dashboard):
    assert (dashboard["id"], dashboard["editable"]) == (None, False)
    assert not re.search(r"__inputs|\$\{DS_", json.dumps(dashboard))
    source, *others = dashboard["templating"]["list"]
    assert (source["name"], source["type"], source["label"]) == ("datasource", "datasource", "Data source")
    assert [(v["name"], v["label"], v["allValue"], v["refresh"], v["datasource"]) for v in others] == [
        (name, name.title(), ".+", 2, SOURCE) for name in ("job", "instance")
    ]
    assert [v["multi"] for v in others] == [True, dashboard["uid"] == "latmond-fleet"]
    assert ["placement" in link for link in dashboard["links"]] == [False]


def test_panels_are_described_and_tile_the_grid(dashboard):
    every = dashboard["panels"]
    assert len({panel["id"] for panel in every}) == len(every)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in every)
        for cell in product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))
    for panel in panels(dashboard):
        assert all(panel[key] for key in ("title", "description", "targets"))
        assert panel["datasource"] == SOURCE
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        config = panel["fieldConfig"]
        overridden = [p["value"] for o in config["overrides"] for p in o["properties"] if p["id"] == "unit"]
        assert {config["defaults"]["unit"], *overridden} <= UNITS


def test_queries_keep_to_the_chosen_hosts_and_take_rates_of_counters(dashboard):
    for query in (target["expr"] for panel in panels(dashboard) for target in panel["targets"]):
        for found in SELECTOR.finditer(query):
            assert found[2].startswith('job=~"$job", instance=~"$instance"')
            in_a_rate = query[: found.start()].endswith(("rate(", "increase("))
            assert in_a_rate == found[1].endswith(("_total", "_bucket", "_sum", "_count")), query
            assert in_a_rate == query[found.end() :].startswith("[$__rate_interval]"), query


def test_every_metric_and_matched_label_exists():
    recorded = recording_rules()["groups"][0]["rules"]
    boards = [json.loads(text) for name, text in files().items() if name.endswith(".json")]
    queries = [target["expr"] for each in boards for panel in panels(each) for target in panel["targets"]]
    queries += [rule["expr"] for rule in recorded] + [q for a in ALERTS for q in (a.expression, a.detail)]
    known = LABELS | {rule["record"]: {"job", "instance"} for rule in recorded}
    known["up"] = {"job", "instance", "sleeps"}
    for name, matchers in SELECTOR.findall(" ".join(queries)):
        assert set(re.findall(r'(\w+)[=!]~?=?"', matchers)) <= known[name], name


def test_the_top_row_answers_and_the_fleet_links_to_it():
    host, fleet = (json.loads((ROOT / f"grafana/{name}.json").read_text()) for name in ("host", "fleet"))
    top = [panel["title"] for panel in host["panels"] if panel["gridPos"]["y"] == 1]
    assert top == ["Is it slow?", "Why?", "Who?", "When does memory run out?"]
    tables = [json.dumps(panel) for panel in fleet["panels"] if panel["type"] == "table"]
    assert {f"/d/{host['uid']}?" in table and "var-instance=" in table for table in tables} == {True}


def test_grafana_has_the_same_alerts_in_a_form_that_it_provisions():
    def load(name):
        return yaml.safe_load((ROOT / name).read_text())

    [group] = load("grafana/provisioning/alerting/latmond.yml")["groups"]
    [source] = load("grafana/provisioning/datasources/latmond.yml")["datasources"]
    [twins] = load("deploy/prometheus/alerts.rules.yml")["groups"]
    assert all(group[key] for key in ("name", "folder"))
    assert int(group["interval"].removesuffix("s")) % 10 == 0
    assert len({rule["uid"] for rule in group["rules"]}) == len(ALERTS) + 1
    *rules, down = group["rules"]
    assert {rule["execErrState"] for rule in rules} == {"KeepLast"}
    assert (down["title"], down["execErrState"], down["for"]) == (PROMETHEUS_DOWN, "Alerting", "5m")
    for rule, twin in zip(rules, twins["rules"], strict=True):
        *queries, condition = rule["data"]
        assert re.fullmatch(r"[a-z-]{1,40}", rule["uid"])
        assert (rule["title"], rule["for"], rule["labels"]) == (twin["alert"], twin["for"], twin["labels"])
        assert (queries[0]["model"]["expr"], rule["noDataState"]) == (twin["expr"], "OK")
        assert (condition["refId"], condition["datasourceUid"]) == (rule["condition"], "__expr__")
        for query in queries:
            assert (query["datasourceUid"], query["model"]["instant"]) == (source["uid"], True)
            assert query["relativeTimeRange"]["from"] > query["relativeTimeRange"]["to"]


def test_each_alert_has_its_section_of_the_runbook():
    text = (ROOT / "docs/runbook.md").read_text()
    sections = re.findall(r"^## (Latmond\w+)$", text, re.MULTILINE)
    assert sections == [*(alert.name for alert in ALERTS), PROMETHEUS_DOWN]
    assert [cause for cause in Cause if f"| `{cause}` |" not in text] == []


def test_a_copy_can_name_another_runbook_and_data_source(tmp_path):
    flags = ["--output", tmp_path, "--runbook-url", "https://wiki.example/run", "--datasource-uid", "mine"]
    subprocess.run([sys.executable, "-m", "scripts.monitoring", *flags], cwd=ROOT, check=True)
    text = (tmp_path / "grafana/provisioning/alerting/latmond.yml").read_text()
    assert "https://wiki.example/run#latmondsilent" in text
    assert set(re.findall(r"datasourceUid: (\S+)", text)) == {"mine", "__expr__"}
