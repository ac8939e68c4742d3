"""The host dashboard. A row is a function that gives lines of panels, and an entry in `_ROWS`."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from latmond.model.verdicts import Cause
from scripts.monitoring.panels import (
    HOST_UID,
    SILENT_IF_EMPTY,
    STATES,
    Panel,
    board,
    chart,
    heatmap,
    named,
    stat,
    state_code,
    timeline,
    words,
)

Lines = list[list[Panel]]
_CANARY = "{{device}}/{{canary}}"


def _rate(counter: str) -> str:
    return f"rate(latmond_{counter}[$__rate_interval])"


def _answers() -> Lines:
    why = "latmond_host_diagnosis_info"
    slow = stat(
        "Is it slow?",
        "The worst state among the canaries and LLM servers. Busy means slowed by expected work: no fault.",
        state_code("latmond_host_state", "instance"),
        empty="silent",
        legend="{{instance}}",
    )
    runs_out = stat(
        "When does memory run out?",
        "Time until the fastest leak reaches a limit.",
        "min by (instance) (latmond_memory_exhaustion_seconds)",
        unit="s",
        empty="no forecast",
        legend="{{instance}}",
        steps=[(None, "text"), (0, "red"), (3600, "orange"), (24 * 3600, "text")],
    )
    who = "The process that makes the load or, failing that, what leaks."
    culprit = (
        f'{why}{{culprit!=""}} or on (instance) label_replace(bottomk by (instance)'
        ' (1, latmond_memory_exhaustion_seconds{subject!="host"}), "culprit", "$1 leaks", "subject", "(.*)")'
    )
    cause = f"The cause, while it is busy or saturated: {', '.join(Cause)}."
    advice = words("What to do", "latmond's advice for this cause.", why, "advice", "-")
    return [
        [
            slow.mappings([*STATES, SILENT_IF_EMPTY]),
            words("Why?", cause, why, "cause", "-"),
            words("Who?", who, culprit, "culprit", "-"),
            runs_out,
        ],
        [advice.height(3)],
    ]


def _latency() -> Lines:
    total, count = (_rate(f"canary_latency_seconds_{part}") for part in ("sum", "count"))
    lines = {_CANARY: f"{total} / ({count} > 0)", f"{_CANARY} baseline": "latmond_canary_baseline_seconds"}
    latency = chart("Latency", "Each canary's mean, and its usual latency.", "s", lines, dashed="baseline")
    slowdown = {
        _CANARY: "latmond_canary_slowdown_ratio",
        f"{_CANARY} since upgrade": "latmond_canary_upgrade_ratio",
    }
    buckets = "sum by (le) (increase(latmond_canary_latency_seconds_bucket[$__rate_interval]))"
    return [
        [
            latency.span_nulls(300_000),  # A costly canary runs less often than Prometheus scrapes.
            chart("Slowdown", "Latency over the baseline. 1 is usual.", "none", slowdown, dashed="upgrade"),
            heatmap("Latency of every probe", "Each canary is a band. Contention splits one.", "s", buckets),
        ]
    ]


def _signals() -> Lines:
    states = state_code("latmond_saturation_state", "instance, canary, device")
    alarm = named(("quiet", "green"), ("alarm", "red"))
    signals = "max by (instance, signal) (latmond_saturation_signal)"
    stalls = {"{{resource}}": _rate('pressure_stalled_seconds_total{scope="some"}')}
    return [
        [
            timeline("State", "Each canary's verdict.", _CANARY, states, STATES),
            timeline("Signals", "The ways in which any canary is slow.", "{{signal}}", signals, alarm),
            chart("Pressure", "Share of time in which some task waited. Linux only.", "percentunit", stalls),
        ]
    ]


def _servers() -> Lines:
    def panel(title: str, about: str, unit: str, lines: dict[str, str]) -> Panel:
        return chart(title, about, unit, lines).span_nulls(300_000).no_value("nothing to show")

    total, count = (_rate(f"llm_time_to_first_token_seconds_{part}") for part in ("sum", "count"))
    first = {"{{server}}": f"{total} / ({count} > 0)"}
    decode = {
        "{{server}} probe": "latmond_llm_decode_tokens_per_second",
        "{{server}} traffic": 'latmond_llm_traffic_tokens_per_second{phase="decode"}',
    }
    prefill = {"{{server}}": "latmond_llm_prefill_tokens_per_second"}
    queue = {f"{{{{server}}}} {part}": f"latmond_llm_requests_{part}" for part in ("running", "waiting")}
    model = "{{server}} {{model}}"
    reachable = named(("unreachable", "red"), ("reachable", "blue"))
    return [
        [
            panel("Time to first token", "Of latmond's own probes.", "s", first),
            panel("Decode", "Tokens a second, in probes and in other people's requests.", "short", decode),
            panel("Prefill", "Uncached prompt tokens a second, in probes.", "short", prefill),
        ],
        [
            timeline(
                "Servers", "A hung server still answers.", "{{server}}", "latmond_llm_reachable", reachable
            ),
            panel("Requests", "Other people's, at each look.", "short", queue),
            panel(
                "Loaded models", "By the server's word.", "bytes", {model: "latmond_llm_model_memory_bytes"}
            ),
            panel(
                "Share on the GPU",
                "Only Ollama tells.",
                "percentunit",
                {model: "latmond_llm_model_gpu_ratio"},
            ),
        ],
    ]


def _devices() -> Lines:
    def gauge(title: str, about: str, unit: str, name: str) -> Panel:
        return chart(title, about, unit, {"{{device}}": f"latmond_device_{name}"})

    limits = {"{{device}} {{reason}}": _rate("device_throttled_seconds_total")}
    return [
        [
            gauge("Busy", "What each device reports. Busy is not slow.", "percentunit", "busy_ratio"),
            gauge("Power", "soc is the whole chip, and includes the others.", "watt", "power_watts"),
            gauge("Clock", "For the CPU, of the fastest core.", "hertz", "clock_hertz"),
        ],
        [
            gauge("Temperature", "For the CPU, of the hottest core.", "celsius", "temperature_celsius"),
            chart(
                "At a limit", "Power limits are routine; thermal and prochot are not.", "percentunit", limits
            ),
        ],
    ]


def _memory() -> Lines:
    host = {
        "available": "latmond_memory_available_bytes",
        "swap used": "latmond_swap_used_bytes",
        "total": "latmond_memory_total_bytes",
    }
    gpu = {
        "{{device}} {{pool}}": "latmond_device_memory_used_bytes",
        "{{device}} headroom": "latmond_device_memory_headroom_bytes",
        "{{device}} {{pool}} limit": "latmond_device_memory_limit_bytes",
    }
    leaks = {"{{subject}}": "latmond_memory_growth_bytes_per_second and latmond_memory_leak_detected == 1"}
    return [
        [
            chart(
                "Host memory",
                "Available is what can be used without swapping.",
                "bytes",
                host,
                dashed="total",
            ),
            chart(
                "GPU memory", "Headroom is what both the limit and RAM allow.", "bytes", gpu, dashed="limit"
            ),
            chart("Leaks", "How fast each leak grows.", "binBps", leaks).no_value("no leak"),
        ]
    ]


def _processes() -> Lines:
    memory = {"{{process}} {{pool}}": "latmond_process_memory_bytes"}
    engines = {"{{process}} on {{device}}": _rate("process_engine_seconds_total")}
    return [
        [
            chart("Memory by process", "Summed by name. rss leaves out the GPU's.", "bytes", memory),
            chart("CPU by process", "In cores.", "none", {"{{process}}": "latmond_process_cpu_cores"}),
            chart("GPU and NPU by process", "Share of time. ROCm records none.", "percentunit", engines),
        ]
    ]


def _itself() -> Lines:
    parts = 'latmond_sensor_up or label_replace(latmond_store_up, "sensor", "database", "", "")'
    working = named(("down", "red"), ("up", "green"))
    failures = "increase(latmond_canary_failures_total[$__rate_interval])"
    failed = {_CANARY: f"sum by (instance, canary, device) ({failures})"}
    cpu = {"daemon": _rate("daemon_cpu_seconds_total")}
    return [
        [
            timeline(
                "Sensors", "Whether each delivers, and the database works.", "{{sensor}}", parts, working
            ),
            chart("Failed probes", "`latmond status` gives the reason.", "short", failed),
        ],
        [
            chart("Own CPU", "Share of one core, without the canaries' workers.", "percentunit", cpu),
            chart(
                "Own memory", "Resident, without workers.", "bytes", {"daemon": "latmond_daemon_memory_bytes"}
            ),
        ],
    ]


_ROWS = {
    "Verdict": _answers,
    "Latency against baseline": _latency,
    "Signals": _signals,
    "LLM servers": _servers,
    "Devices": _devices,
    "Memory": _memory,
    "Processes": _processes,
    "latmond itself": _itself,
}


def host_dashboard() -> Dashboard:
    about = "Is this machine slow, why, and when will memory run out?"
    rows = {heading: row() for heading, row in _ROWS.items()}
    return board(HOST_UID, "latmond / Host", about, rows, every_host=False)
