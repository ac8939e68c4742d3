"""Each generated file, by its path in the repository."""

import json
from typing import Any

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from scripts.monitoring.fleet import fleet_dashboard
from scripts.monitoring.host import host_dashboard
from scripts.monitoring.peers import recording_rules
from scripts.monitoring.rules import grafana_rules, prometheus_rules
from scripts.monitoring.servers import servers_dashboard

RUNBOOK = "docs/runbook.md"
DATASOURCE = "latmond-prometheus"


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _yaml(content: Any) -> str:
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=110)
    return f"# Written by `make grafana` from scripts/monitoring/.\n{text}"


def _json(dashboard: Any) -> str:
    return json.dumps({**dashboard.to_json(), "id": None}, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def _prometheus(target: str) -> dict[str, Any]:
    job = {
        "job_name": "latmond",
        "static_configs": [{"targets": [target]}],
        "file_sd_configs": [{"files": ["targets/*.yml"]}],
    }
    return {"global": {"scrape_interval": "15s"}, "rule_files": ["*.rules.yml"], "scrape_configs": [job]}


def files(runbook: str = RUNBOOK, datasource: str = DATASOURCE) -> dict[str, str]:
    return {
        "grafana/host.json": _json(host_dashboard()),
        "grafana/fleet.json": _json(fleet_dashboard()),
        "grafana/servers.json": _json(servers_dashboard()),
        "grafana/provisioning/alerting/latmond.yml": _yaml(grafana_rules(runbook, datasource)),
        "deploy/prometheus/alerts.rules.yml": _yaml(prometheus_rules(runbook)),
        "deploy/prometheus/fleet.rules.yml": _yaml(recording_rules()),
        "deploy/prometheus/prometheus.yml": _yaml(_prometheus("127.0.0.1:19743")),
        "deploy/prometheus/prometheus.mac.yml": _yaml(_prometheus("host.docker.internal:19743")),
    }
