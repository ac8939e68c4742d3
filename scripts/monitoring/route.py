"""Alertmanager's configuration: one message when an alert starts, and one when it ends."""

from collections.abc import Iterable
from typing import Any

from latmond.model.alerts import COLLAPSE, EXHAUSTION, HEADROOM, LEAK, OOM_KILL, RULES, SATURATED, AlertRule
from scripts.monitoring.alerts import SILENT

_MEMORY = (COLLAPSE, EXHAUSTION, OOM_KILL, HEADROOM, SATURATED, LEAK)
"""The alerts of the one trouble whose severity can rise. A slowdown from memory pressure is part of it."""


def _any_of(rules: Iterable[AlertRule]) -> list[str]:
    return [f'alertname=~"{"|".join(rule.name for rule in rules)}"']


def _inhibit(source: list[str], target: list[str]) -> dict[str, Any]:
    return {"source_matchers": source, "target_matchers": target, "equal": ["job", "instance"]}


def alertmanager(address: dict[str, str]) -> dict[str, Any]:
    """`address` is the webhook's `url` or `url_file`."""
    # An alert that another has replaced, or that a silent host no longer reports, has not ended.
    inhibitions = [
        _inhibit(_any_of([rule]), _any_of(lesser))
        for rule in _MEMORY
        if (lesser := [other for other in _MEMORY if rule.severity.outranks(other.severity)])
    ]
    with_end = [rule for rule in RULES.values() if rule.has_end]
    without_end = [rule for rule in RULES.values() if not rule.has_end]
    return {
        "route": {
            "receiver": "owner",
            # In a group of its own, an alert that ended while inhibited would count as told the next time.
            "group_by": ["job", "instance"],
            "group_wait": "1s",  # The daemon has done the waiting.
            "group_interval": "30s",
            "repeat_interval": "120h",  # As long as Alertmanager remembers what it sent.
            "routes": [{"matchers": _any_of(without_end), "receiver": "owner-without-end"}],
        },
        "inhibit_rules": [*inhibitions, _inhibit([f'alertname="{SILENT.name}"'], _any_of(with_end))],
        "receivers": [
            {"name": name, "webhook_configs": [address | {"send_resolved": ends}]}
            for name, ends in (("owner-without-end", False), ("owner", True))
        ],
    }
