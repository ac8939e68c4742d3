"""The one definition of each alert. A new one also needs a section in docs/runbook.md, and a scenario."""

from dataclasses import dataclass
from typing import Literal

from latmond.core.units import GIB, MIB, parse_duration
from latmond.detect.cause.rules import HEAT
from scripts.monitoring.promql import HOST, by_host, labelled


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    summary: str
    when: str
    """Has a series for a host that is in trouble. Only its job and instance reach the alert's labels, so
    a change of cause or culprit neither starts another alert nor restarts `wait`."""
    wait: str
    description: str
    """`<label>` is a label of the first series of `detail`, and `<value|function>` its value."""
    detail: str = ""
    """At most one series for each host. Left out, it is the largest of `when`."""
    yields_to: tuple["Alert", ...] = ()
    """Alerts that tell of the same incident. While the condition of one holds, this one is quiet."""
    looks_back: str = ""
    """How long `when` remembers an event. An alert of `yields_to` that fired in that time has told of it."""

    @property
    def expression(self) -> str:
        others = "".join(f"\nunless {by_host(other.when)}" for other in self.yields_to)
        if self.looks_back:
            others += "".join(f"\nunless {other.fired_within(self.looks_back)}" for other in self.yields_to)
        return by_host(self.when) + others

    def fired_within(self, window: str) -> str:
        """Worked out from the condition, since Grafana's rules write no ALERTS series."""
        held = by_host(self.when)
        if steps := int(parse_duration(self.wait)) // 30:
            held = f"(count_over_time({held}[{self.wait}:30s]) >= {steps})"
        return f"max_over_time({held}[{window}:30s])"

    @property
    def detail_query(self) -> str:
        return self.detail or f"topk by ({HOST}) (1, {self.when})"


def _lately(selector: str, window: str = "2m") -> str:
    """Bridges a failed scrape, a restart or a short lull. `wait` has to be longer than the window."""
    return f"max_over_time({selector}[{window}]) == 1"


def _unless_at_work(query: str, window: str) -> str:
    at_work = _lately('latmond_host_state{state=~"busy|learning"}', window)
    return f"({query}) unless on ({HOST}) {at_work}"


def _leaker(window: str) -> str:
    """The subject that runs out first. A process or GPU explains the host's growth, so it is preferred."""
    part, whole = (
        f'min_over_time(latmond_memory_exhaustion_seconds{{subject{match}"host"}}[{window}])'
        for match in ("!=", "=")
    )
    explains = f"{part} <= on ({HOST}) group_left () 2 * {whole}"
    return f"bottomk by ({HOST}) (1, {explains} or on ({HOST}) {whole} or on ({HOST}) {part})"


EXHAUSTION = Alert(
    "LatmondMemoryExhaustionSoon",
    "critical",
    "A leak will use up memory within the hour.",
    # It waits a minute in the query, so that it can be quick and yet outlast a forecast that wavers.
    when="min_over_time((latmond_memory_exhaustion_seconds < 3600"
    " and latmond_memory_exhaustion_seconds offset 1m < 3600)[10m:15s])",
    wait="0s",
    description="<subject> is leaking, and memory runs out in about <value|humanizeDuration>.",
    detail=_leaker("10m"),
)

_SLOW = 'latmond_host_state{state="saturated"}'
SATURATED = Alert(
    "LatmondSaturated",
    "warning",
    "The host is slow, and expected work does not explain it.",
    # The share keeps blips from adding up. It takes 150 s to reach, and the lull takes 2 minutes to end.
    when=f"{_lately(_SLOW)} and avg_over_time({_SLOW}[5m]) >= 0.5",
    wait="270s",
    description="Cause: <cause>. Culprit: <culprit>. <advice>",
    detail=f"topk by ({HOST}) (1, label_replace(latmond_host_diagnosis_info"
    f" or on ({HOST}) last_over_time(latmond_host_diagnosis_info[2m]),"
    ' "culprit", "none found", "culprit", ""))',
    yields_to=(EXHAUSTION,),
)

_FAILING = _lately('latmond_saturation_state{state="failing"}')
FAILING = Alert(
    "LatmondCanaryFailing",
    "warning",
    "A canary cannot run, or gives wrong answers.",
    when=_FAILING,
    wait="7m",
    description="<canary> on <device> is failing: <reason>.",
    detail=f"topk by ({HOST}) (1, (increase(latmond_canary_failures_total[1h]) > 0"
    f" or on ({HOST}, canary, device) latmond_canary_failures_total > 0)"
    f" and on ({HOST}, canary, device) {_FAILING})",
    yields_to=(EXHAUSTION, SATURATED),
)

THERMAL = Alert(
    "LatmondThermalThrottling",
    "warning",
    "Heat is holding the chip back.",
    when=_unless_at_work(
        f'rate(latmond_device_throttled_seconds_total{{reason=~"{"|".join(HEAT)}"}}[5m]) > 0.25', "2m"
    ),
    wait="10m",
    description="<device> is at a limit (<reason>) <value|humanizePercentage> of the time.",
    yields_to=(SATURATED,),
)

_AVAILABLE, _HEADROOM = (
    f"min_over_time(latmond_{name}_bytes[2m])" for name in ("memory_available", "device_memory_headroom")
)
_LOW = (
    labelled(
        f"{_AVAILABLE} < clamp_max(0.05 * last_over_time(latmond_memory_total_bytes[2m]), {2 * GIB})",
        "device",
        "the host",
    )
    + f" or {_HEADROOM} < clamp_max(0.05 * max without (pool)"
    f" (last_over_time(latmond_device_memory_limit_bytes[2m])), {512 * MIB})"
)
# A model that is loaded and left is one step down, which leaves this window before the wait is over.
_FALLING = (
    labelled("predict_linear(latmond_memory_available_bytes[10m], 3600) < 0", "device", "the host")
    + " or predict_linear(latmond_device_memory_headroom_bytes[10m], 3600) < 0"
)
_PRESSED = (
    'rate(latmond_pressure_stalled_seconds_total{resource="memory"}[5m]) > 0.05'
    " or max_over_time(latmond_memory_pressure_level[2m]) == 2"
)
_LARGEST = f"topk by ({HOST}) (1, sum by ({HOST}, process) (latmond_process_memory_bytes))"
HEADROOM = Alert(
    "LatmondLowHeadroom",
    "warning",
    "The host or a GPU has almost no memory left.",
    when=_unless_at_work(f"({_LOW}) and ({_FALLING}) or ({_LOW}) and on ({HOST}) ({_PRESSED})", "15m"),
    wait="12m",
    description="<value|humanize1024>B is left for <device>. The largest process is <process>.",
    detail=f"bottomk by ({HOST}) (1, ({_LOW}) * on ({HOST}) group_left (process) {_LARGEST} ^ 0"
    f" or on ({HOST}) {labelled(_LOW, 'process', 'not known')})",
    yields_to=(EXHAUSTION, SATURATED),
)

LEAK = Alert(
    "LatmondMemoryLeak",
    "info",
    "A leak will use up memory within a day.",
    # A healthy host's memory can drift upwards for hours, so with nothing to blame it has to be nearer.
    when='min_over_time(latmond_memory_exhaustion_seconds{subject!="host"}[10m]) < 24 * 3600'
    ' or min_over_time(latmond_memory_exhaustion_seconds{subject="host"}[10m]) < 4 * 3600',
    wait="30m",
    description=EXHAUSTION.description,
    detail=EXHAUSTION.detail,
    yields_to=(EXHAUSTION, HEADROOM),
)

OOM_KILL = Alert(
    "LatmondOomKill",
    "warning",
    "The kernel killed a process for lack of memory.",
    when='increase(latmond_incidents_total{kind="oom_kill"}[20m]) > 0',
    # The window outlasts the others' waits, so a kill is still told if they come to nothing.
    looks_back="20m",
    wait="3m",  # Saturation that began with the kill takes this long to show.
    description="The largest process before the kill was <process>.",
    detail=f"topk by ({HOST}) (1, sum by ({HOST}, process)"
    " (max_over_time(latmond_process_memory_bytes[25m])))",
    yields_to=(EXHAUSTION, SATURATED, HEADROOM),
)

# A change of power mode, or a pause, can hide a regression for a while without ending it.
_REGRESSED = _lately("latmond_canary_regression_info", "10m")
REGRESSION = Alert(
    "LatmondSlowerSinceUpgrade",
    "warning",
    "The host has been slower since an upgrade.",
    when=_REGRESSED,
    wait="15m",
    description="<canary> on <device> takes <value|humanizePercentage> longer"
    " with <after> than with <before>.",
    detail=f"topk by ({HOST}) (1, ({_REGRESSED}) * on ({HOST}, canary, device) group_left ()"
    " (last_over_time(latmond_canary_upgrade_ratio[10m]) - 1))",
)

_ON_GPU = "last_over_time(latmond_llm_model_gpu_ratio[30m])"  # A model comes and goes with its use.
OFF_THE_GPU = Alert(
    "LatmondModelOffTheGpu",
    "warning",
    "Less of a model is on the GPU than used to be.",
    when=f"{_ON_GPU} < max_over_time(latmond_llm_model_gpu_ratio[7d]) - 0.05",
    wait="8m",
    description="Only <value|humanizePercentage> of <model> is on the GPU, in <server>.",
    yields_to=(EXHAUSTION, SATURATED),
)

SENSOR = Alert(
    "LatmondSensorDown",
    "warning",
    "A sensor fails or hangs, so its readings are missing.",
    when="max_over_time(latmond_sensor_up[2m]) == 0",
    wait="10m",
    description="The sensor <sensor> delivers nothing.",
    yields_to=(SATURATED, FAILING),
)

STORE = Alert(
    "LatmondStoreDown",
    "warning",
    "latmond cannot use its database.",
    when="max_over_time(latmond_store_up[2m]) == 0",
    wait="10m",
    description="Baselines and incidents are not being saved. The disk is full, or the file is damaged.",
)

SILENT = Alert(
    "LatmondSilent",
    "warning",
    "latmond does not answer.",
    # A target is known for latmond's by what it served, whatever its job is called.
    when=f'up{{sleeps!="true"}} == 0 and on ({HOST}) last_over_time(latmond_build_info[1d])'
    f" unless on ({HOST}) last_over_time(latmond_power_has_battery[1d]) == 1",
    wait="5m",
    description="The daemon, the host or the network is down."
    " It last had <value|humanize1024>B of memory available.",
    detail="last_over_time(latmond_memory_available_bytes[1d])",
)

ALERTS = (
    EXHAUSTION,
    SATURATED,
    FAILING,
    THERMAL,
    HEADROOM,
    LEAK,
    OOM_KILL,
    REGRESSION,
    OFF_THE_GPU,
    SENSOR,
    STORE,
    SILENT,
)
