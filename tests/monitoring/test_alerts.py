"""`promtool test rules` on synthetic hosts, a sample a minute."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from latmond.core.units import GIB
from latmond.export.metrics.prometheus import encode
from latmond.model.alerts import RULES, SATURATED, Alert
from latmond.model.snapshot import DaemonView
from scripts.monitoring.alerts import SILENT
from tests.support.daemon import Metrics
from tests.support.engine import EngineHarness
from tests.support.prometheus import check_rules, series

ROOT = Path(__file__).parents[2]
FILE = ROOT / "deploy/prometheus/alerts.rules.yml"
HOST = '{job="latmond",instance="box"}'
FIRING = 'count by (alertname) (ALERTS{alertstate="firing"})'


def inputs(story):
    return [series(name, "box", [values]) for name, values in story.items()]


def alert(rule):
    return f'alert{{alert="{rule.name}",severity="{rule.severity}"}}'


def info(rule, cause="", culprit="", advice=""):
    labels = f'summary="It is bad.",cause="{cause}",culprit="{culprit}",advice="{advice}"'
    return f'alert_info{{alert="{rule.name}",{labels}}}'


def expect(query, minute, *labels):
    samples = [{"labels": each, "value": 1} for each in labels]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}


def fires(name, first, last, end):
    """It alone, without a break."""
    only = f'{{alertname="{name}"}}'
    return [expect(FIRING, minute, *[only] * (first <= minute <= last)) for minute in range(end + 1)]


def says(name, severity, summary, minute, text):
    fired = {
        "exp_labels": {"job": "latmond", "instance": "box", "severity": severity},
        "exp_annotations": {
            "summary": summary,
            "description": f"box: {text}",
            "runbook_url": f"docs/runbook.md#{name.lower()}",
        },
    }
    return {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": [fired]}


def grafana_queries(name):
    [group] = yaml.safe_load((ROOT / "grafana/provisioning/alerting/latmond.yml").read_text())["groups"]
    [rule] = [each for each in group["rules"] if each["title"] == name]
    return [each["model"]["expr"] for each in rule["data"][:2]]


def test_the_metrics_have_every_alert_and_the_words_of_those_that_fire():
    firing = Alert(
        SATURATED.name, SATURATED.severity, "speed", 0, 'A "b"\nis slow.', "contention", None, "Act."
    )
    starting = replace(EngineHarness().snapshot, daemon=DaemonView())
    assert Metrics(encode(starting).decode()).all("alert") == []
    metrics = Metrics(encode(replace(starting, daemon=DaemonView(store_up=False), alerts=(firing,))).decode())
    for rule in RULES.values():
        assert metrics.one("alert", alert=rule.name, severity=rule.severity) == (rule is SATURATED)
    words = {"summary": firing.summary, "cause": "contention", "advice": "Act."}
    assert metrics.all("alert_info") == metrics.all("alert_info", alert=SATURATED.name, **words) == [1]


def test_each_rule_starts_and_ends_with_the_daemons_alert(tmp_path):
    def test(rule):
        story = {alert(other): "0 0 0 0" for other in RULES.values()}
        story |= {alert(rule): "0 1 1 0", info(rule): "_ 1 1 stale"}
        return {
            "input_series": inputs(story),
            "promql_expr_test": fires(rule.name, 1, 2, 3),
            "alert_rule_test": [says(rule.name, rule.severity, rule.title, 2, "It is bad.")],
        }

    check_rules(tmp_path, FILE, list(map(test, RULES.values())))


def test_neither_a_new_cause_nor_a_restart_breaks_an_alert_and_it_says_the_latest(tmp_path):
    story = {
        alert(SATURATED): "0 1 1 1 1 stale _ _ _ 1 0",
        info(SATURATED, "contention", "ffmpeg", "Stop it."): "_ 1 1 stale",
        info(SATURATED, "throttling", "", "Cool it."): "_ _ _ 1 1 stale _ _ _ 1 stale",
    }
    texts = {2: "Cause: contention. Culprit: ffmpeg. Stop it."}
    texts |= dict.fromkeys((3, 8, 9), "Cause: throttling. Cool it.")
    a, b = grafana_queries(SATURATED.name)
    grafana = [
        check
        for minute, cause in ((2, "contention"), (3, "throttling"), (8, "throttling"))
        for check in (
            expect(a, minute, HOST),
            expect(f"count by (cause) ({b})", minute, f'{{cause="{cause}"}}'),
        )
    ]
    test = {
        "input_series": inputs(story),
        "promql_expr_test": fires(SATURATED.name, 1, 9, 10) + grafana,
        "alert_rule_test": [
            says(SATURATED.name, "warning", SATURATED.title, minute, f"It is bad. {text}")
            for minute, text in texts.items()
        ],
    }
    check_rules(tmp_path, FILE, [test])


def test_an_alert_whose_words_were_dropped_still_fires(tmp_path):
    _, b = grafana_queries(SATURATED.name)
    test = {
        "input_series": inputs({alert(SATURATED): "1 1"}),
        "promql_expr_test": [expect(f"count by (no_detail) ({b})", 1, '{no_detail="true"}')],
        "alert_rule_test": [says(SATURATED.name, "warning", SATURATED.title, 1, SATURATED.title)],
    }
    check_rules(tmp_path, FILE, [test])


GONE = {"up": "1 1 0x20", "build_info": "1 1 stale", "memory_available_bytes": f"{GIB} {GIB} stale"}


def test_silence_is_told_before_the_daemons_last_word_runs_out(tmp_path):
    slow, silent = (f'{{alertname="{each.name}"}}' for each in (SATURATED, SILENT))
    text = "The daemon, the host or the network is down. It last had 1GiB of memory available."
    test = {
        "input_series": inputs(GONE | {alert(SATURATED): "1 1 stale"}),
        "promql_expr_test": [
            expect(FIRING, 6, slow),
            expect(FIRING, 7, slow, silent),
            expect(FIRING, 12, silent),
        ],
        "alert_rule_test": [says(SILENT.name, "warning", SILENT.summary, 20, text)],
    }
    check_rules(tmp_path, FILE, [test])


@pytest.mark.parametrize(
    "story",
    [
        pytest.param(GONE | {"power_has_battery": "1 1 stale"}, id="laptop"),
        pytest.param({'up{sleeps="true"}': "1 1 0x20", "build_info": "1 1 stale"}, id="sleeping desktop"),
        pytest.param(GONE | {"up": "1 1 0 0 0 1x20"}, id="restart"),
        pytest.param({"up": "0x20"}, id="another exporter"),
    ],
)
def test_silence_that_is_no_fault(tmp_path, story):
    never = expect('max_over_time(ALERTS{alertstate="firing"}[1h])', 20)
    check_rules(tmp_path, FILE, [{"input_series": inputs(story), "promql_expr_test": [never]}])
