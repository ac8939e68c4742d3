"""A real Alertmanager with the shipped route, and a webhook for it, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import yaml

from tests.support.needs import program
from tests.support.prometheus import free_port

ROUTE = Path(__file__).parents[2] / "deploy/alertmanager.example.yml"


class Webhook(HTTPServer):
    """While it is `down` it answers 503, and keeps the message in `refused`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.down, self.received, self.refused = False, [], []

    def told(self, host):
        """Each message about that host, as its alerts' names and states."""
        return [
            [(alert["labels"]["alertname"], alert["status"]) for alert in message["alerts"]]
            for message in about(host, self.received)
        ]


def about(host, messages):
    return [each for each in messages if each["commonLabels"]["instance"] == host]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, kept = (503, self.server.refused) if self.server.down else (200, self.server.received)
        kept.append(message)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def start_alertmanager(spawn, folder, url, interval="1s"):
    """Gives its address."""
    config = yaml.safe_load(ROUTE.read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": interval}
    for receiver in config["receivers"]:
        receiver["webhook_configs"][0]["url"] = url
    (folder / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
    spawn(program("prometheus-alertmanager"), *flags, f"--web.listen-address={address}", cwd=folder)
    return address
