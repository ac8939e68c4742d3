"""Each generated file, by its path in the repository."""

import json
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from scripts.monitoring.fleet import fleet_dashboard
from scripts.monitoring.host import host_dashboard
from scripts.monitoring.peers import recording_rules
from scripts.monitoring.route import alertmanager
from scripts.monitoring.rules import grafana_rules, prometheus_rules
from scripts.monitoring.servers import servers_dashboard

RUNBOOK = "docs/runbook.md"
DATASOURCE = "latmond-prometheus"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(content: Any) -> str:
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=1000)
    return f"# Written by `make grafana` from scripts/monitoring/.\n{text}"


def _json(dashboard: Any) -> str:
    content = json.loads(json.dumps(dashboard, cls=JSONEncoder)) | {"id": None}
    # The SDK adds both unasked. The first hides the link in a menu, and Grafana 12 has dropped the second.
    for link in content["links"]:
        del link["placement"]
    for panel in content["panels"]:
        panel.get("options", {}).pop("footer", None)
    return json.dumps(content, indent=2, sort_keys=True) + "\n"


def _prometheus(target: str) -> dict[str, Any]:
    job = {
        "job_name": "latmond",
        "static_configs": [{"targets": [target]}],
        "file_sd_configs": [{"files": ["targets/*.yml"]}],
    }
    # Compose writes the second list, which names the stack's own Alertmanager while that runs.
    lists = ["alertmanagers/*.yml", "/etc/stack-alertmanager.yml"]
    return {
        "global": {"scrape_interval": "15s"},
        "rule_files": ["*.rules.yml"],
        "alerting": {"alertmanagers": [{"file_sd_configs": [{"files": lists}]}]},
        "scrape_configs": [job],
    }


def _operator_rules(runbook: str) -> dict[str, Any]:
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "latmond"},
        "spec": {"groups": prometheus_rules(runbook)["groups"] + recording_rules()["groups"]},
    }


def files(runbook: str = RUNBOOK, datasource: str = DATASOURCE) -> dict[str, str]:
    return {
        "grafana/host.json": _json(host_dashboard()),
        "grafana/fleet.json": _json(fleet_dashboard()),
        "grafana/servers.json": _json(servers_dashboard()),
        "grafana/provisioning/alerting/latmond.yml": _yaml(grafana_rules(runbook, datasource)),
        "deploy/alertmanager.yml": _yaml(alertmanager({"url_file": "/run/secrets/alert-url"})),
        "deploy/alertmanager.example.yml": _yaml(alertmanager({"url": "http://127.0.0.1:5001/"})),
        "deploy/kubernetes/prometheusrule.yaml": _yaml(_operator_rules(runbook)),
        "deploy/prometheus/alerts.rules.yml": _yaml(prometheus_rules(runbook)),
        "deploy/prometheus/fleet.rules.yml": _yaml(recording_rules()),
        "deploy/prometheus/prometheus.yml": _yaml(_prometheus("127.0.0.1:19743")),
        "deploy/prometheus/prometheus.mac.yml": _yaml(_prometheus("host.docker.internal:19743")),
    }
