"""The alerts as queries. The daemon decides all of them but its own silence."""

from dataclasses import dataclass

from latmond.model.alerts import RULES, AlertRule, Severity
from scripts.monitoring.promql import HOST, by_host

BRIDGE = "10m"
"""How long the daemon's last word stands without a scrape. By then LatmondSilent has taken over."""


@dataclass(frozen=True)
class Alert:
    name: str
    severity: str
    summary: str
    expression: str
    """Gives only job and instance, so that a change of cause or culprit starts no other alert."""
    detail: str
    """A query with one series for each host."""
    description: str
    """A Go template, whose dot is that series."""
    wait: str = "0s"


def _passed_on(rule: AlertRule) -> Alert:
    info = f'latmond_alert_info{{alert="{rule.name}"}}'
    latest = f"topk by ({HOST}) (1, max_over_time(timestamp({info})[{BRIDGE}:15s]))"
    return Alert(
        rule.name,
        rule.severity.value,
        rule.title,
        by_host(f'last_over_time(latmond_alert{{alert="{rule.name}"}}[{BRIDGE}]) == 1'),
        detail=f"{info} or on ({HOST}) {latest}",
        description="{{ .Labels.summary }}{{ with .Labels.cause }} Cause: {{ . }}.{{ end }}"
        "{{ with .Labels.culprit }} Culprit: {{ . }}.{{ end }}{{ with .Labels.advice }} {{ . }}{{ end }}",
    )


SILENT = Alert(
    "LatmondSilent",
    Severity.WARNING.value,
    "latmond does not answer.",
    # A target is known for latmond's by what it served, whatever its job is called.
    by_host(
        f'up{{sleeps!="true"}} == 0 and on ({HOST}) last_over_time(latmond_build_info[1d])'
        f" unless on ({HOST}) last_over_time(latmond_power_has_battery[1d]) == 1"
    ),
    detail="last_over_time(latmond_memory_available_bytes[1d])",
    description="The daemon, the host or the network is down."
    " It last had {{ .Value | humanize1024 }}B of memory available.",
    wait="5m",
)

ALERTS = (*map(_passed_on, RULES.values()), SILENT)
