"""The fleet's recording rules, through promtool, on 200 simulated hosts."""

import random
from pathlib import Path

from latmond.model.readings import Quantity as Q
from scripts.monitoring.peers import SLOWER
from tests.support.engine import EngineHarness, probe, sample
from tests.support.prometheus import check_rules, series

RULES = Path(__file__).parents[2] / "deploy/prometheus/fleet.rules.yml"
USUAL = {
    "chip": "Apple M4 Max",
    "cpu_cores": 16,
    "gpu_cores": 40,
    "power": "mains, automatic",
    "recipe": "a1",
}
# Each smaller kind differs from the first in one way. Mistaken for it, all its hosts would be flagged.
KINDS = {
    "max": (100, 1.0, {}),
    "halo": (50, 2.1, {"chip": "AMD RYZEN AI MAX+ 395", "gpu_cores": ""}),
    "older": (12, 1.5, {"chip": "Apple M3 Max"}),
    "small-gpu": (12, 1.5, {"gpu_cores": 32}),
    "small-cpu": (8, 1.5, {"cpu_cores": 14}),
    "low-power": (10, 1.8, {"power": "mains, low_power"}),
    "other-model": (6, 3.0, {"recipe": "b2"}),
    "pair": (2, 1.0, {"chip": "Apple M1"}),
}
SLOW = {"max-7": 1.45, "max-8": 5, "halo-0": 1.5, "low-power-3": 1.5, "other-model-1": 2}
UNJUDGED = {"pair-0": 3, "pair-1": 1, "max-9": 3}
STILL_LEARNING = "max-9"


def test_only_hosts_slower_than_their_own_kind_are_flagged(tmp_path):
    noise, inputs, verdicts = random.Random(1), [], {}
    for kind, (count, scale, changes) in KINDS.items():
        peers = ",".join(f'{label}="{value}"' for label, value in (USUAL | changes).items())
        for host in (f"{kind}-{n}" for n in range(count)):
            verdicts[host] = int(host in SLOW)
            # Slow from the first sample, and in one canary only.
            for canary, seconds in (("decode", 0.001 * (SLOW | UNJUDGED).get(host, 1)), ("prefill", 0.004)):
                which = f'canary="{canary}",device="gpu0"'
                values = {
                    f"canary_baseline_seconds{{{which}}}": seconds * scale * noise.uniform(0.92, 1.08),
                    f"canary_baseline_provisional{{{which}}}": int(host == STILL_LEARNING),
                    f"canary_peer_info{{{which},{peers}}}": 1,
                }
                inputs += [series(name, host, [value] * 3) for name, value in values.items()]
    assert len(verdicts) == 200
    expected = [
        {"labels": f'{SLOWER}{{job="latmond",instance="{host}"}}', "value": verdict}
        for host, verdict in verdicts.items()
        if host not in UNJUDGED
    ]
    check = {"expr": SLOWER, "eval_time": "2m", "exp_samples": expected}
    check_rules(tmp_path, RULES, [{"input_series": inputs, "promql_expr_test": [check]}])


def test_the_daemon_names_its_kind_whatever_its_software():
    def kind(runtime="numpy 2.0", gpu_cores=40, mode="automatic", bytes_moved=2**27):
        bench = EngineHarness()
        readings = sample(
            (Q.DEVICE_INFO, 1, "cpu", "Apple M4 Max", "", ""),
            (Q.CPU_CORES, 16),
            (Q.DEVICE_CORES, gpu_cores, "gpu0"),
            (Q.DEVICE_POWER_MODE, 1, "soc", mode),
        )
        bench.step(probe(0.004, runtime=runtime, bytes_moved=bytes_moved), 60, memory=readings)
        found = (dict(labels) for name, labels in bench.metrics().series if name == "canary_peer_info")
        [labels] = [each for each in found if each["canary"] == "decode"]
        return {label: labels[label] for label in USUAL}

    usual = kind()
    assert usual | {"recipe": "a1"} == {label: str(value) for label, value in USUAL.items()}
    assert kind(runtime="numpy 2.4") == usual
    assert usual not in (kind(gpu_cores=32), kind(mode="low_power"), kind(bytes_moved=2**28))
