"""The shipped route in a real Alertmanager, to which the test speaks as Prometheus does."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection

import yaml

from tests.support.alertmanager import ROUTE, start_alertmanager, webhook
from tests.support.daemon import eventually

LEAK, EXHAUSTION, SLOW = "LatmondMemoryLeak", "LatmondMemoryExhaustionSoon", "LatmondSaturated"
SILENT, REBOOT, STORE = "LatmondSilent", "LatmondUncleanReboot", "LatmondStoreDown"
FIRING, RESOLVED = "firing", "resolved"

# For each host, its steps: what Prometheus sends, and the one message that follows, if any.
STORIES = {
    "worsening": [
        ({LEAK: FIRING}, {LEAK: FIRING}),
        ({EXHAUSTION: FIRING, LEAK: RESOLVED}, {EXHAUSTION: FIRING}),
        ({EXHAUSTION: RESOLVED}, {EXHAUSTION: RESOLVED}),
        ({LEAK: FIRING}, {LEAK: FIRING}),
    ],
    "two-troubles": [
        ({EXHAUSTION: FIRING}, {EXHAUSTION: FIRING}),
        ({STORE: FIRING}, {EXHAUSTION: FIRING, STORE: FIRING}),
        ({STORE: FIRING}, None),
        ({STORE: RESOLVED}, {EXHAUSTION: FIRING, STORE: RESOLVED}),
    ],
    "swapping": [
        ({LEAK: FIRING}, {LEAK: FIRING}),
        ({SLOW: FIRING, LEAK: RESOLVED}, {SLOW: FIRING}),
        ({EXHAUSTION: FIRING, SLOW: RESOLVED}, {EXHAUSTION: FIRING}),
        ({EXHAUSTION: RESOLVED}, {EXHAUSTION: RESOLVED}),
    ],
    "frozen": [
        ({SLOW: FIRING}, {SLOW: FIRING}),
        ({SILENT: FIRING}, {SILENT: FIRING}),
        ({SLOW: RESOLVED}, None),
        ({SILENT: RESOLVED}, {SILENT: RESOLVED}),
    ],
    "rebooted-twice": [({REBOOT: FIRING}, {REBOOT: FIRING}), ({REBOOT: RESOLVED}, None)] * 2,
}


def post(address, host, states):
    now = datetime.now(UTC)
    alerts = [
        {
            "labels": {"alertname": name, "job": "latmond", "instance": host},
            "startsAt": (now - timedelta(milliseconds=1)).isoformat(),
            "endsAt": (now + timedelta(hours=state == FIRING)).isoformat(),
        }
        for name, state in states.items()
    ]
    with closing(HTTPConnection(address)) as connection:
        try:
            connection.request(
                "POST", "/api/v2/alerts", json.dumps(alerts), {"Content-Type": "application/json"}
            )
        except ConnectionRefusedError:
            return False
        return connection.getresponse().status == 200


def test_each_change_is_one_message_and_a_replaced_alert_has_no_end(spawn, tmp_path):
    expected = {host: [] for host in STORIES}
    with webhook() as receiver:
        address = start_alertmanager(spawn, tmp_path, receiver.url, "100ms")

        def told():
            return {host: list(map(dict, receiver.told(host))) for host in STORIES}

        eventually(lambda: post(address, "", {}), "Alertmanager's start")
        for steps in zip(*STORIES.values(), strict=True):
            for host, (sent, message) in zip(STORIES, steps, strict=True):
                assert post(address, host, sent)
                expected[host] += [message] if message else []
            time.sleep(0.4)  # Time for a message that should not come.
            eventually(lambda: told() == expected, told, 10)


def test_the_stack_has_the_same_route_and_reads_its_url_from_a_file():
    example, stack = (
        yaml.safe_load(each.read_text()) for each in (ROUTE, ROUTE.with_name("alertmanager.yml"))
    )
    for one, other in zip(example["receivers"], stack["receivers"], strict=True):
        del one["webhook_configs"][0]["url"]
        assert other["webhook_configs"][0].pop("url_file") == "/run/secrets/alert-url"
    assert example == stack
