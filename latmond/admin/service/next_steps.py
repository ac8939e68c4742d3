"""What the owner needs after installing, above all for a Prometheus and a Grafana on another machine."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path

from latmond.admin.service.host import shipped
from latmond.core.address import is_loopback, join_address, local_address, split_address
from latmond.export.http.web_config import WebConfig
from latmond.settings.model import Web


def _credentials(guard: WebConfig) -> Iterator[str]:
    if guard.tls:
        own = ", cert_file: prometheus.crt, key_file: prometheus.key" if guard.checks_clients else ""
        yield f"        tls_config: {{ca_file: ca.crt{own}}}"
    if guard.users:
        user = json.dumps(next(iter(guard.users)))
        yield f"        basic_auth: {{username: {user}, password_file: password.txt}}"


def next_steps(web: Web, guard: WebConfig, settings_file: Path, hints: tuple[str, ...]) -> Iterator[str]:
    host, port = split_address(web.listen_address)
    scheme = "https" if guard.tls else "http"
    yield f"Status:   latmond status, or {scheme}://{local_address(web.listen_address)}/"
    yield f"Settings: {settings_file}" + ("" if settings_file.exists() else " (none yet, and none needed)")
    yield from hints
    yield ""
    yield "For dashboards and alerts on this machine, run `make dashboards` in the clone."
    yield "For a Prometheus and a Grafana on another machine:"
    if is_loopback(host):
        yield "- Let latmond listen on the network, in its settings, and reload it."
        yield from ("    [web]", f'    listen_address = ":{port}"')
    named = host and not is_loopback(host) and host not in ("0.0.0.0", "::")
    yield "- Add this to prometheus.yml, and copy the rule files beside it:"
    yield "    scrape_configs:"
    yield "      - job_name: latmond"
    yield "        scrape_interval: 15s"
    yield f"        scheme: {scheme}"
    yield from _credentials(guard)
    yield "        static_configs:"
    yield f'          - targets: ["{join_address(host if named else socket.gethostname(), port)}"]'
    yield '    rule_files: ["*.rules.yml"]'
    yield from (f"    # {path}" for path in sorted(shipped("deploy/prometheus").glob("*.rules.yml")))
    yield "- In Grafana, choose Dashboards > New > Import, and upload each of:"
    yield from (f"    {path}" for path in sorted(shipped("grafana").glob("*.json")))
