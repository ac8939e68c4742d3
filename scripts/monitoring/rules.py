"""Writes each alert as a Prometheus rule and as a Grafana-managed one."""

import re
from typing import Any

from latmond.model.alerts import Severity
from scripts.monitoring.alerts import ALERTS, Alert
from scripts.monitoring.promql import HOST, labelled, narrowed

PROMETHEUS_DOWN = "LatmondPrometheusDown"
_INTERVAL = "30s"


def _link(runbook: str, name: str) -> str:
    return f"{runbook}#{name.lower()}"


def _common(alert: Alert, runbook: str, series: str) -> dict[str, Any]:
    """`series` is the template's way to the alert's detail, and is empty if there is none."""
    text = f"{{{{ with {series} }}}}{alert.description}{{{{ else }}}}{alert.summary}{{{{ end }}}}"
    return {
        "for": alert.wait,
        "labels": {"severity": alert.severity},
        "annotations": {
            "summary": alert.summary,
            "description": f"{{{{ $labels.instance }}}}: {text}",
            "runbook_url": _link(runbook, alert.name),
        },
    }


def prometheus_rules(runbook: str) -> dict[str, Any]:
    def rule(alert: Alert) -> dict[str, Any]:
        query = narrowed(alert.detail, "job=%[1]q, instance=%[2]q")
        found = f"printf `{query}` $labels.job $labels.instance | query"
        content = _common(alert, runbook, "and $found (first $found)")
        notes = content["annotations"]
        notes["description"] = f"{{{{ $found := {found} }}}}{notes['description']}"
        return {"alert": alert.name, "expr": alert.expression, **content}

    return {"groups": [{"name": "latmond-alerts", "interval": _INTERVAL, "rules": list(map(rule, ALERTS))}]}


def _grafana_rule(name: str, datasource: str, on_error: str, **queries: str) -> dict[str, Any]:
    """It fires for each series of the query A that is above 0."""
    data = [
        {
            "refId": ref,
            "datasourceUid": datasource,
            "relativeTimeRange": {"from": 600, "to": 0},
            "model": {"refId": ref, "expr": query, "instant": True, "range": False},
        }
        for ref, query in queries.items()
    ]
    above_zero = [{"evaluator": {"type": "gt", "params": [0]}}]
    model = {"refId": "C", "type": "threshold", "expression": "A", "conditions": above_zero}
    return {
        "uid": re.sub(r"(?<!^)(?=[A-Z])", "-", name).lower(),
        "title": name,
        "condition": "C",
        "data": [*data, {"refId": "C", "datasourceUid": "__expr__", "model": model}],
        "noDataState": "OK",  # A healthy fleet gives no series.
        "execErrState": on_error,
    }


def grafana_rules(runbook: str, datasource: str) -> dict[str, Any]:
    def rule(alert: Alert) -> dict[str, Any]:
        # Grafana's templates cannot query, so B brings the detail. Were it empty, the rule would not fire.
        detail = f"{alert.detail} or on ({HOST}) {labelled(alert.expression, 'no_detail', 'true')}"
        series = "and $values.B.Labels (not $values.B.Labels.no_detail) $values.B"
        queries = _grafana_rule(alert.name, datasource, "KeepLast", A=alert.expression, B=detail)
        return queries | _common(alert, runbook, series)

    # The others keep their state while Prometheus is down, and this one alone tells of it.
    down = _grafana_rule(PROMETHEUS_DOWN, datasource, "Alerting", A="vector(0)") | {
        "for": "5m",
        "labels": {"severity": Severity.WARNING.value},
        "annotations": {
            "summary": "Prometheus does not answer.",
            "description": "Grafana cannot reach Prometheus, so it cannot pass on latmond's alerts.",
            "runbook_url": _link(runbook, PROMETHEUS_DOWN),
        },
    }
    rules = [*map(rule, ALERTS), down]
    group = {"orgId": 1, "name": "latmond", "folder": "latmond", "interval": _INTERVAL, "rules": rules}
    return {"apiVersion": 1, "groups": [group]}
