"""The fleet dashboard."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from scripts.monitoring import peers
from scripts.monitoring.panels import (
    FLEET_UID,
    SILENT_CODE,
    STATES,
    Columns,
    Panel,
    board,
    chart,
    stat,
    state_code,
    table,
)
from scripts.monitoring.promql import HOST

_SILENT = f"up == 0 and on ({HOST}) last_over_time(latmond_build_info[1d])"
_SLOWDOWN = "max by (instance) (latmond_canary_slowdown_ratio)"
_AVAILABLE = "min by (instance) (latmond_memory_available_bytes / latmond_memory_total_bytes)"


def _counts() -> list[list[Panel]]:
    def count(title: str, about: str, query: str, empty: str = "-") -> Panel:
        return stat(title, about, query, empty=empty, steps=[(None, "text"), (0, "green"), (1, "red")])

    def in_state(state: str) -> str:
        return f'sum(latmond_host_state{{state="{state}"}})'

    hosts = "count(latmond_build_info)"
    silent = f"count({_SILENT}) or 0 * {hosts}"
    leaking = "sum(max by (instance) (latmond_memory_leak_detected))"
    slower = f"Baseline over {peers.SLOWER_RATIO} times the median of hosts like it."
    return [
        [
            stat("Hosts", "Daemons that answer.", hosts, empty="0", steps=[(None, "yellow"), (1, "text")]),
            count("Silent", "Seen in the last day, but not now. Laptops too.", silent),
            count("Saturated", "Slow, and not from expected work.", in_state("saturated")),
            count("Failing", "A canary cannot run, or an LLM server fails.", in_state("failing")),
            count("Leaking", "Some memory keeps growing.", leaking),
            count("Slower than peers", slower, f"sum({peers.SLOWER})", "no peers"),
        ]
    ]


def _ranking() -> list[list[Panel]]:
    state = state_code("latmond_host_state", "instance")
    hosts: Columns = {
        "State": (f"{state} or group by (instance) ({_SILENT}) * {SILENT_CODE}", STATES),
        "Slowdown": (_SLOWDOWN, "none"),
        "Against peers": (f"max by (instance) ({peers.RATIO})", "none"),
        "Memory available": (_AVAILABLE, "percentunit"),
        "Memory runs out in": ("min by (instance) (latmond_memory_exhaustion_seconds)", "s"),
    }
    causes = (
        "max by (instance, cause, culprit) (latmond_host_diagnosis_info)"
        f" * on (instance) group_left () {state}"
    )
    against = f"max by (instance, canary, device, chip, gpu_cores, power) ({peers.RATIO})"
    needs = f"It needs fleet.rules.yml, and {peers.FEWEST_HOSTS} hosts of a kind."
    return [
        [table("Hosts, worst first", "A host's name opens its dashboard.", hosts)],
        [
            table("Causes", "Why each busy or saturated host is slow.", {"State": (causes, STATES)}),
            table("Against peers", f"Baseline over the peers' median. {needs}", {"Ratio": (against, "none")}),
        ],
    ]


def _trends() -> list[list[Panel]]:
    slowest, fullest = (
        {"{{instance}}": f"topk(10, {_SLOWDOWN})"},
        {"{{instance}}": f"bottomk(10, {_AVAILABLE})"},
    )
    return [
        [
            chart("Slowest hosts", "The ten furthest above their own baselines.", "none", slowest),
            chart(
                "Fullest hosts", "The ten with the least share of memory available.", "percentunit", fullest
            ),
        ]
    ]


_ROWS = {"Now": _counts, "Ranking": _ranking, "Over time": _trends}


def fleet_dashboard() -> Dashboard:
    rows = {heading: row() for heading, row in _ROWS.items()}
    return board(FLEET_UID, "latmond / Fleet", "Which machine needs attention?", rows, every_host=True)
