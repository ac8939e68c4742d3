"""`promtool test rules` on synthetic hosts, a sample a minute. Each host is one story."""

import re
from pathlib import Path

import pytest
import yaml

from latmond.core.units import GIB, MIB
from latmond.model.verdicts import State
from scripts.monitoring.alerts import ALERTS
from tests.support.prometheus import check_rules, series

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.rules.yml"
END = 60


def during(first, last, value, otherwise="_"):
    """A series that is absent otherwise goes stale, as after a real scrape."""
    values = [value if first <= minute <= last else otherwise for minute in range(END + 1)]
    if otherwise == "_" and last < END:
        values[last + 1] = "stale"
    return values


def always(value):
    return [value] * (END + 1)


def state(name, first=0, last=END):
    return {
        f'host_state{{state="{name}"}}': during(first, last, 1, 0),
        'host_state{state="healthy"}': during(first, last, 0, 1),
    }


def why(cause, culprit, first, last):
    return {
        f'host_diagnosis_info{{cause="{cause}",culprit="{culprit}",advice="Act."}}': during(first, last, 1)
    }


def leak(subject, values):
    return {f'memory_exhaustion_seconds{{subject="{subject}"}}': values}


def limit(reason, first=0):
    values = [30 * max(minute - first, 0) for minute in range(END + 1)]
    return {f'device_throttled_seconds_total{{device="soc",reason="{reason}"}}': values}


def gone(after, story=None):
    alive = {name: [*values[: after + 1], "stale"] for name, values in (IDLE | (story or {})).items()}
    return alive | {"up": during(0, after, 1, 0)}


IDLE = {
    "up": always(1),
    "build_info": always(1),
    "store_up": always(1),
    'sensor_up{sensor="amdgpu"}': always(1),
    **{f'host_state{{state="{each}"}}': always(int(each == "healthy")) for each in State},
    'incidents_total{kind="oom_kill"}': always(2),
    "memory_total_bytes": always(128 * GIB),
    "memory_available_bytes": always(100 * GIB),
    'process_memory_bytes{process="ollama",pool="gtt"}': always(20 * GIB),
    'process_memory_bytes{process="train.py",pool="rss"}': always(GIB),
    # The carve-out is full, as is usual.
    'device_memory_limit_bytes{device="gpu0",pool="vram"}': always(512 * MIB),
    'device_memory_used_bytes{device="gpu0",pool="vram"}': always(511 * MIB),
    'device_memory_limit_bytes{device="gpu0",pool="gtt"}': always(96 * GIB),
    'device_memory_headroom_bytes{device="gpu0"}': always(70 * GIB),
}
LOADED = {"memory_available_bytes": during(5, END, GIB, 100 * GIB)}
FULL = LOADED | {'pressure_stalled_seconds_total{resource="memory",scope="some"}': list(range(0, 610, 10))}
HUNG = {'sensor_up{sensor="amdgpu"}': during(5, END, 0, 1)}
FAILING = {
    'saturation_state{canary="decode",device="gpu0",state="failing"}': during(5, END, 1, 0),
    'canary_failures_total{canary="decode",device="gpu0",reason="timeout"}': list(range(END + 1)),
    'canary_failures_total{canary="decode",device="gpu0",reason="crashed"}': always(100),
}
KILL = {'incidents_total{kind="oom_kill"}': during(20, END, 3, 2)}
LAPTOP = {"power_has_battery": always(1)}

QUIET = {
    "idle": {},
    "learning": state("learning") | FULL | limit("thermal"),
    "busy": state("busy") | why("contention", "ollama", 0, END) | limit("sppt") | FULL,
    "model-left-loaded": LOADED | {"memory_pressure_level": always(1)},
    "model-used-now-and-then": LOADED | {'host_state{state="busy"}': ([1] + [0] * 39) * 2},
    "model-left-on-the-gpu": {'device_memory_headroom_bytes{device="gpu0"}': during(5, END, MIB, 70 * GIB)},
    "blips": {'host_state{state="saturated"}': [1, 0, 0] * 20},
    "model-that-never-fitted": {'llm_model_gpu_ratio{server="llm",model="qwen3"}': always(0.6)},
    "paused": state("paused"),
    "at-its-power-limit": limit("spl"),
    "briefly-slow": state("saturated", 5, 8),
    "drifting": leak("host", always(5 * 3600)),
    "leaking-for-a-week": leak("firefox", always(7 * 86400)),
    "one-bad-forecast": leak("ollama", during(9, 9, 600)),
    "sleeping-laptop": gone(5, LAPTOP),
    "laptop-shut-while-slow": gone(7, LAPTOP | state("saturated", 5)),
    "sleeping-desktop": gone(5) | {"up": [], 'up{sleeps="true"}': during(0, 5, 1, 0)},
    "restarted": {"up": during(5, 7, 0, 1)},
    "another-exporter": {name: [] for name in IDLE} | {"up": always(0)},
    "sensor-hiccup": {'sensor_up{sensor="amdgpu"}': during(5, 9, 0, 1)},
}

# For each host: its story, its only alert, the first and last minute of that, and what it says at last.
FIRING = {
    "slow": (
        state("saturated", 5, 30) | why("contention", "ffmpeg", 5, 30),
        ("LatmondSaturated", 12, 31, "Cause: contention. Culprit: ffmpeg. Act."),
    ),
    "changing-cause": (
        state("saturated", 5)
        | {'host_state{state="saturated"}': [*during(5, 19, 1, 0)[:20], 0, *always(1)[21:]]}
        | why("unknown", "", 5, 8)
        | why("contention", "cc1", 9, 25)
        | why("throttling", "", 26, END)
        | limit("thermal", 22)
        | FULL
        | FAILING
        | HUNG,
        ("LatmondSaturated", 12, END, "Cause: throttling. Culprit: none found. Act."),
    ),
    "failing": (
        state("failing", 5) | FAILING | HUNG,
        ("LatmondCanaryFailing", 12, END, "decode on gpu0 is failing: timeout."),
    ),
    "hot": (
        limit("thermal"),
        ("LatmondThermalThrottling", 13, END, "soc is at a limit (thermal) 50% of the time."),
    ),
    "full": (
        FULL,
        ("LatmondLowHeadroom", 17, END, "1GiB is left for the host. The largest process is ollama."),
    ),
    "full-gpu": (
        {'device_memory_headroom_bytes{device="gpu0"}': [(490 - 8 * at) * MIB for at in range(END + 1)]},
        ("LatmondLowHeadroom", 14, END, "10MiB is left for gpu0. The largest process is ollama."),
    ),
    "full-mac": (
        LOADED | {"memory_pressure_level": always(2)},
        ("LatmondLowHeadroom", 17, END, "1GiB is left for the host. The largest process is ollama."),
    ),
    "killed-while-full": (
        FULL | KILL,
        ("LatmondLowHeadroom", 17, END, "1GiB is left for the host. The largest process is ollama."),
    ),
    "slow-until-killed": (
        state("saturated", 5, 20) | why("memory_pressure", "ollama", 5, 20) | KILL,
        ("LatmondSaturated", 12, 21, "Cause: memory_pressure. Culprit: ollama. Act."),
    ),
    "slow-since-the-kill": (
        state("saturated", 20) | why("memory_pressure", "ollama", 20, END) | KILL,
        ("LatmondSaturated", 27, END, "Cause: memory_pressure. Culprit: ollama. Act."),
    ),
    "killed-after-a-slow-moment": (
        state("saturated", 17, 20) | KILL,
        ("LatmondOomKill", 26, 38, "The largest process before the kill was ollama."),
    ),
    "leaking": (
        leak("train.py", always(3 * 3600)) | leak("host", always(2 * 3600)),
        ("LatmondMemoryLeak", 30, END, "train.py is leaking, and memory runs out in about 3h 0m 0s."),
    ),
    "running-out": (
        leak("ollama (gpu)", [3000, 3000, 4000] * 20 + [3000])
        | leak("host", during(9, END, 2900))
        | leak("firefox", always(10**6))
        | FULL
        | KILL
        | state("saturated", 15),
        (
            "LatmondMemoryExhaustionSoon",
            1,
            END,
            "ollama (gpu) is leaking, and memory runs out in about 50m 0s.",
        ),
    ),
    "running-out-unexplained": (
        leak("host", always(600)) | leak("firefox", always(10**6)),
        ("LatmondMemoryExhaustionSoon", 1, END, "host is leaking, and memory runs out in about 10m 0s."),
    ),
    "killed": (KILL, ("LatmondOomKill", 23, 38, "The largest process before the kill was ollama.")),
    "upgraded": (
        {
            'canary_regression_info{canary="decode",device="gpu0",before="6.17",after="6.18"}': always(1),
            'canary_upgrade_ratio{canary="decode",device="gpu0"}': always(1.3),
        },
        ("LatmondSlowerSinceUpgrade", 15, END, "decode on gpu0 takes 30% longer with 6.18 than with 6.17."),
    ),
    "spilled": (
        {'llm_model_gpu_ratio{server="llm",model="qwen3"}': during(10, END, 0.6, 1)},
        ("LatmondModelOffTheGpu", 18, END, "Only 60% of qwen3 is on the GPU, in llm."),
    ),
    "blind": (HUNG, ("LatmondSensorDown", 17, END, "The sensor amdgpu delivers nothing.")),
    "forgetful": (
        {"store_up": always(0)},
        (
            "LatmondStoreDown",
            10,
            END,
            "Baselines and incidents are not being saved. The disk is full, or the file is damaged.",
        ),
    ),
    "dead": (
        gone(5),
        (
            "LatmondSilent",
            11,
            END,
            "The daemon, the host or the network is down. It last had 100GiB of memory available.",
        ),
    ),
}


def inputs(host, story):
    return [series(name, host, values) for name, values in (IDLE | story).items() if values]


def expect(query, minute, *labels):
    samples = [{"labels": each, "value": 1} for each in labels]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}


def ever_fired(*names):
    query = 'count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[2h]))'
    return expect(query, END, *(f'{{alertname="{name}"}}' for name in names))


def test_every_alert_has_a_story():
    assert {name for _, (name, *_) in FIRING.values()} == {alert.name for alert in ALERTS}


def test_a_host_without_a_fault_never_alerts(tmp_path):
    every = [each for host, story in QUIET.items() for each in inputs(host, story)]
    nothing = expect('max_over_time(ALERTS{alertstate="firing"}[2h])', END)
    check_rules(tmp_path, RULES, [{"input_series": every, "promql_expr_test": [nothing]}])


def test_one_slow_scrape_in_seven_is_not_saturation(tmp_path):
    blips = series('host_state{state="saturated"}', "blips", [1, 0, 0, 0, 0, 0, 0] * 35)
    test = {"interval": "15s", "input_series": [blips], "promql_expr_test": [ever_fired()]}
    check_rules(tmp_path, RULES, [test])


@pytest.mark.parametrize("host", FIRING)
def test_an_incident_sends_one_unbroken_alert_that_says_why(tmp_path, host):
    story, (name, first, last, text) = FIRING[host]
    [alert] = [each for each in ALERTS if each.name == name]
    fired = {
        "exp_labels": {"job": "latmond", "instance": host, "severity": alert.severity},
        "exp_annotations": {
            "summary": alert.summary,
            "description": f"{host}: {text}",
            "runbook_url": f"docs/runbook.md#{name.lower()}",
        },
    }
    firing = 'count(ALERTS{alertstate="firing"})'
    minutes = [expect(firing, minute, "{}") for minute in range(first, last + 1)]
    minutes += [expect(firing, minute) for minute in (first - 1, last + 2) if minute <= END]
    test = {
        "input_series": inputs(host, story),
        "alert_rule_test": [{"alertname": name, "eval_time": f"{last}m", "exp_alerts": [fired]}],
        "promql_expr_test": [ever_fired(name), *minutes, *grafana_queries(name, host, last)],
    }
    check_rules(tmp_path, RULES, [test])


def grafana_queries(name, host, minute):
    """Grafana's rule gets the host from A, and from B exactly one series with every label that it quotes."""
    [group] = yaml.safe_load((ROOT / "grafana/provisioning/alerting/latmond.yml").read_text())["groups"]
    [rule] = [each for each in group["rules"] if each["title"] == name]
    a, b = (each["model"]["expr"] for each in rule["data"][:2])
    labels = f'{{job="latmond",instance="{host}"}}'
    checks = [expect(a, minute, labels), expect(f"count by (job, instance, no_detail) ({b})", minute, labels)]
    for label in set(re.findall(r"{{ \$values.B.Labels.(\w+)", rule["annotations"]["description"])):
        has = f'label_replace({b}, "has", "yes", "{label}", ".+")'
        checks.append(expect(f"count by (has) ({has})", minute, '{has="yes"}'))
    return checks


def test_only_near_exhaustion_pages_and_nothing_yields_to_less():
    order = ["info", "warning", "critical"].index
    assert [alert.name for alert in ALERTS if alert.severity == "critical"] == ["LatmondMemoryExhaustionSoon"]
    assert all(
        order(other.severity) >= order(alert.severity) for alert in ALERTS for other in alert.yields_to
    )
