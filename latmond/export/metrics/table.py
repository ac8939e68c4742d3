"""The one table of metrics. `/metrics` and `docs/metrics.md` are both made from it."""

from dataclasses import dataclass
from typing import Literal

from latmond import __version__
from latmond.core.text import clean
from latmond.export.metrics.sources import (
    Source,
    by_canary,
    by_canary_and,
    by_model,
    by_sensor,
    by_server,
    by_server_and,
    by_subject,
    causes,
    diagnosis,
    items,
    of_completion,
    peers,
    reading,
    regression,
    single,
)
from latmond.model.llm import BACKEND, LlmReason, LlmState
from latmond.model.probes import Reason
from latmond.model.readings import Quantity as Q
from latmond.model.records import Kind
from latmond.model.verdicts import Cause, Signal, State

PREFIX = "latmond_"


@dataclass(frozen=True)
class Metric:
    name: str
    source: Source
    help: str

    @property
    def type(self) -> Literal["counter", "gauge", "histogram"]:
        if self.name in (*_HISTOGRAMS, "llm_time_to_first_token_seconds"):
            return "histogram"
        return "counter" if self.name.endswith("_total") else "gauge"


_HISTOGRAMS = tuple(f"canary_{part}_seconds" for part in ("latency", "wakeup", "running", "waiting"))


_CANARIES = (
    Metric(
        "canary_info",
        by_canary_and(
            ("backend", "runtime"), lambda c: [((c.canary.backend, c.last.runtime), 1)] if c.last else []
        ),
        "Always 1: the backend, and the runtime with its version.",
    ),
    Metric(
        "canary_latency_seconds",
        by_canary(lambda c: c.latency),
        "Latency of one inference: the mean of a probe's timed runs.",
    ),
    Metric(
        "canary_wakeup_seconds",
        by_canary(lambda c: None if c.canary.backend == BACKEND else c.wakeup),
        "Latency of a probe's first run, which wakes the device and is not judged.",
    ),
    Metric(
        "canary_running_seconds",
        by_canary(lambda c: c.running),
        "The part of the latency spent running, by the device's own clock. Vulkan only.",
    ),
    Metric(
        "canary_waiting_seconds",
        by_canary(lambda c: c.waiting),
        "The rest of it: waiting for the device, and handing work over. Vulkan only.",
    ),
    Metric(
        "canary_baseline_seconds",
        by_canary(lambda c: c.verdict.baseline_seconds),
        "The learned usual latency. Absent while learning.",
    ),
    Metric(
        "canary_baseline_provisional",
        by_canary(lambda c: c.verdict.baseline_seconds and c.verdict.provisional),
        "1 while the baseline is young, and verdicts are cautious.",
    ),
    Metric(
        "canary_peer_info",
        Source(("canary", "device", "chip", "cpu_cores", "gpu_cores", "power", "recipe"), peers),
        "Always 1: what hosts must share for their baselines to be compared. The recipe is a digest of the"
        " backend, model, shapes and device.",
    ),
    Metric(
        "canary_upgrade_ratio",
        by_canary(lambda c: c.baseline.upgrade_ratio if c.baseline else None),
        "The baseline, over the one from before the last upgrade. Absent once accepted.",
    ),
    Metric(
        "canary_regression_info",
        by_canary_and(("before", "after"), regression),
        "Always 1: the software before and after an upgrade that cost speed. Absent otherwise.",
    ),
    Metric(
        "canary_slowdown_ratio",
        by_canary(lambda c: c.slowdown_ratio),
        "Latency in a short rolling window, over the baseline.",
    ),
    Metric(
        "canary_bandwidth_bytes_per_second",
        by_canary(lambda c: c.per_second("bytes_moved")),
        "Bytes of weights, input and output moved a second in the latest probe.",
    ),
    Metric(
        "canary_flops_per_second",
        by_canary(lambda c: c.per_second("flops")),
        "Floating-point operations a second in the latest probe.",
    ),
    Metric(
        "canary_load_seconds",
        by_canary_and(("phase",), lambda c: items(c.last.load_seconds if c.last else {})),
        "What its model took to load, for its first_run, and to reload. Core ML only.",
    ),
    Metric(
        "canary_operations",
        by_canary_and(("preferred_device",), lambda c: items(c.last.operations if c.last else {})),
        "Operations of its model, by the device that Core ML's compute plan prefers.",
    ),
    Metric("canary_runs_total", by_canary(lambda c: c.runs), "Probes tried, failed ones included."),
    Metric(
        "canary_failures_total",
        by_canary_and(("reason",), lambda c: (((r,), n) for r, n in c.failures.items())),
        f"Probes that failed, by reason: {', '.join(Reason)}.",
    ),
    Metric(
        "canary_interval_seconds",
        by_canary(lambda c: c.interval_seconds),
        "Time between probes, after the duty budget.",
    ),
    Metric(
        "canary_last_success_timestamp_seconds",
        by_canary(lambda c: c.last_success_timestamp),
        "When a probe last succeeded.",
    ),
    Metric(
        "worker_starts_total",
        Source(("backend", "device"), lambda s: (((w.backend, w.device), w.starts) for w in s.workers)),
        "Worker processes started.",
    ),
    Metric(
        "worker_memory_bytes",
        Source(
            ("backend", "device", "kind"),
            lambda s: (
                ((w.backend, w.device, kind), size)
                for w in s.workers
                for kind, size in w.memory_bytes.items()
            ),
        ),
        "Memory of a worker by its runtime's own count. MLX gives active, cache and peak.",
    ),
)

_VERDICTS = (
    Metric(
        "host_state",
        Source(("state",), lambda s: (((each,), each is s.summary.state) for each in State)),
        "1 for the worst state among the canaries and the host's own pressure.",
    ),
    Metric(
        "host_diagnosis_info",
        Source(("cause", "culprit", "advice"), lambda s: diagnosis(s.summary.diagnosis)),
        "Always 1: why the host is busy or saturated. Absent otherwise.",
    ),
    Metric(
        "saturation_state",
        by_canary_and(("state",), lambda c: (((s,), s is c.state) for s in State)),
        f"1 for exactly one of: {', '.join(State)}.",
    ),
    Metric(
        "saturation_signal",
        by_canary_and(
            ("signal",), lambda c: (((s,), s in c.signals) for s in Signal if c.signals is not None)
        ),
        f"1 for each signal in alarm: {', '.join(Signal)}. Absent while failing or paused.",
    ),
    Metric(
        "saturation_cause",
        by_canary_and(("cause",), causes),
        f"1 for the cause while busy or saturated: {', '.join(Cause)}. Absent while failing or paused.",
    ),
    Metric(
        "saturation_culprit",
        by_canary_and(("process",), lambda c: (((d.culprit,), 1) for d in [c.diagnosis] if d and d.culprit)),
        "Always 1: the process that makes the load, or that a quota holds back. Absent if there is none.",
    ),
    Metric(
        "memory_leak_detected",
        by_subject(lambda v: v.verdict.leaking),
        "1 while the subject's memory keeps growing. The subject is host, a GPU or a process name.",
    ),
    Metric(
        "memory_growth_bytes_per_second",
        by_subject(lambda v: v.verdict.growth_bytes_per_second),
        "Trend of the subject's memory floor. Absent until there is enough history.",
    ),
    Metric(
        "memory_exhaustion_seconds",
        by_subject(lambda v: v.verdict.exhaustion_seconds),
        "Time until a leak reaches the nearest limit. Absent without a leak.",
    ),
    Metric(
        "incidents_total",
        Source(("kind",), lambda s: (((kind,), count) for kind, count in s.history.counts.items())),
        f"Incidents since the daemon started: {', '.join(Kind)}.",
    ),
)

_LLMS = (
    Metric(
        "llm_info",
        by_server_and(
            ("kind", "version", "mode"),
            lambda v: [((v.status.kind, clean(v.status.version), v.mode), 1)] if v.status else [],
        ),
        "Always 1: what the server was recognised as, and its mode: auto, active or passive.",
    ),
    Metric(
        "llm_reachable",
        by_server(lambda v: None if v.state is None else v.state is not LlmState.UNREACHABLE),
        "1 while it answers. That is not health: a hung server still answers.",
    ),
    Metric(
        "llm_state",
        by_server_and(("state",), lambda v: (((s,), s is v.state) for s in LlmState if v.state)),
        f"1 for exactly one of: {', '.join(LlmState)}.",
    ),
    Metric(
        "llm_time_to_first_token_seconds",
        by_server(lambda v: None if v.passive else v.first_token),
        "From sending a probe to its first token, reasoning included.",
    ),
    Metric(
        "llm_decode_tokens_per_second",
        of_completion("decode_tokens_per_second"),
        "In the latest probe, by the server's own timing where it gives one.",
    ),
    Metric(
        "llm_streamed_tokens_per_second",
        of_completion("streamed_tokens_per_second"),
        "The same by latmond's clock: how fast the tokens after the first arrived.",
    ),
    Metric(
        "llm_prefill_tokens_per_second",
        of_completion("prefill_tokens_per_second"),
        "Uncached prompt tokens a second in the latest probe. Absent if the prompt was cached.",
    ),
    Metric("llm_probes_total", by_server(lambda v: v.probes), "Completions asked for, failed ones included."),
    Metric(
        "llm_failures_total",
        by_server_and(("reason",), lambda v: (((r,), n) for r, n in v.failures.items())),
        f"Looks and probes that failed, by reason: {', '.join(LlmReason)}.",
    ),
    Metric("llm_model_loaded", by_model(lambda _: 1), "Always 1: a model that the server says is loaded."),
    Metric("llm_model_memory_bytes", by_model(lambda m: m.memory_bytes), "Its size, by the server's word."),
    Metric(
        "llm_model_gpu_ratio", by_model(lambda m: m.gpu_ratio), "The share of it on the GPU. Ollama only."
    ),
    Metric(
        "llm_requests_running",
        by_server(lambda v: v.status.running if v.status else None),
        "Other people's requests in progress.",
    ),
    Metric(
        "llm_requests_waiting",
        by_server(lambda v: v.status.waiting if v.status else None),
        "Those in its queue.",
    ),
    Metric(
        "llm_traffic_tokens_per_second",
        by_server_and(("phase",), lambda v: items(v.status.traffic if v.status else {})),
        "Decode and prefill speed of other people's requests since the last look. Absent without any.",
    ),
)

_HOST = (
    Metric("memory_total_bytes", reading(Q.MEMORY_TOTAL), "Memory that the operating system manages."),
    Metric(
        "memory_available_bytes", reading(Q.MEMORY_AVAILABLE), "Memory that can be used without swapping."
    ),
    Metric("swap_total_bytes", reading(Q.SWAP_TOTAL), "Size of swap."),
    Metric("swap_used_bytes", reading(Q.SWAP_USED), "Swap in use."),
    Metric("swap_in_bytes_total", reading(Q.SWAP_IN), "Bytes read back from swap."),
    Metric("swap_out_bytes_total", reading(Q.SWAP_OUT), "Bytes written to swap."),
    Metric("oom_kills_total", reading(Q.OOM_KILLS), "Processes that Linux has killed for lack of memory."),
    Metric(
        "memory_pressure_level",
        reading(Q.MEMORY_PRESSURE_LEVEL),
        "macOS's memory pressure: 0 normal, 1 warning, 2 critical.",
    ),
    Metric(
        "thermal_pressure_level",
        reading(Q.THERMAL_PRESSURE_LEVEL),
        "macOS's thermal pressure: 0 nominal, 1 moderate, 2 heavy, 3 trapping, 4 sleeping.",
    ),
    Metric("power_on_battery", reading(Q.ON_BATTERY), "1 while the machine runs on its battery."),
    Metric("power_has_battery", reading(Q.HAS_BATTERY), "Always 1: it is a laptop. Absent otherwise."),
    Metric("cpu_cores", reading(Q.CPU_CORES), "Logical CPUs."),
    Metric(
        "pressure_stalled_seconds_total",
        reading(Q.PRESSURE_STALLED, "resource", "scope"),
        "Time in which some or all (full) tasks waited for cpu, memory or io.",
    ),
    Metric(
        "pressure_stalled_ratio",
        reading(Q.PRESSURE_RATIO, "resource"),
        "Share of the last sample interval in which some task waited.",
    ),
    Metric(
        "cgroup_memory_limit_bytes",
        reading(Q.CGROUP_MEMORY_LIMIT),
        "The tightest memory limit on latmond's own cgroup. Absent without one.",
    ),
    Metric(
        "cgroup_memory_used_bytes",
        reading(Q.CGROUP_MEMORY_USED),
        "Memory charged against that limit, less reclaimable file cache.",
    ),
    Metric(
        "cgroup_cpu_limit_cores",
        reading(Q.CGROUP_CPU_LIMIT),
        "The CPU quota of latmond's own cgroup. Absent without one.",
    ),
    Metric(
        "cgroup_cpu_throttled_seconds_total",
        reading(Q.CGROUP_CPU_THROTTLED),
        "Time for which that quota held the cgroup back.",
    ),
)

_DEVICES = (
    Metric(
        "device_awake", reading(Q.DEVICE_AWAKE, "device"), "0 while the device is suspended to save power."
    ),
    Metric(
        "device_info",
        reading(Q.DEVICE_INFO, "device", "model", "driver", "firmware"),
        "Always 1. A label that is not known is empty.",
    ),
    Metric(
        "device_may_sleep",
        reading(Q.DEVICE_MAY_SLEEP, "device"),
        "1 for a discrete card that Linux suspends when it is idle. The default canaries leave it alone.",
    ),
    Metric("device_cores", reading(Q.DEVICE_CORES, "device"), "Cores of a Mac's GPU."),
    Metric(
        "device_busy_ratio",
        reading(Q.DEVICE_BUSY, "device"),
        "Share of time that the device reports being busy. Busy is not slow.",
    ),
    Metric(
        "device_power_watts",
        reading(Q.DEVICE_POWER, "device"),
        "Power drawn. soc is the whole chip, and includes the others.",
    ),
    Metric(
        "device_energy_joules_total",
        reading(Q.DEVICE_ENERGY, "device"),
        "Energy used since latmond began to count. Apple silicon only, where dram is a device too.",
    ),
    Metric(
        "device_resets_total",
        reading(Q.DEVICE_RESETS, "device"),
        "Times that the driver stepped in because the GPU hung or a job ran too long. "
        "On Linux, several within 5 minutes count as one.",
    ),
    Metric(
        "device_temperature_celsius",
        reading(Q.DEVICE_TEMPERATURE, "device"),
        "Temperature. For cpu, of its hottest part.",
    ),
    Metric(
        "device_clock_hertz", reading(Q.DEVICE_CLOCK, "device"), "Clock rate. For cpu, of the fastest core."
    ),
    Metric(
        "device_skin_temperature_celsius",
        reading(Q.DEVICE_SKIN_TEMPERATURE, "device"),
        "The firmware's estimate of the case's temperature.",
    ),
    Metric(
        "device_memory_clock_hertz", reading(Q.DEVICE_MEMORY_CLOCK, "device"), "Memory controller's clock."
    ),
    Metric(
        "device_dram_read_bytes_per_second",
        reading(Q.DEVICE_DRAM_READ, "device"),
        "Memory reads. Absent while the chip is busy enough to overflow the firmware's count (65.5 GB/s).",
    ),
    Metric(
        "device_dram_write_bytes_per_second",
        reading(Q.DEVICE_DRAM_WRITE, "device"),
        "Memory writes. Absent whenever the reads are.",
    ),
    Metric(
        "device_power_mode",
        reading(Q.DEVICE_POWER_MODE, "device", "mode"),
        "Always 1: the performance level or power mode that the owner has set.",
    ),
    Metric(
        "device_throttled_seconds_total",
        reading(Q.DEVICE_THROTTLED, "device", "reason"),
        "Time at a limit. A chip that has only a flag counts each sample interval that ends with it set.",
    ),
    Metric(
        "device_throttle_ticks_total",
        reading(Q.DEVICE_THROTTLE_TICKS, "device", "reason"),
        "The firmware's own count of time at that limit, in milliseconds.",
    ),
    Metric(
        "device_memory_used_bytes",
        reading(Q.DEVICE_MEMORY_USED, "device", "pool"),
        "Memory allocated: vram is the device's own, gtt is RAM lent to it, and unified is a Mac's RAM.",
    ),
    Metric(
        "device_memory_active_bytes",
        reading(Q.DEVICE_MEMORY_ACTIVE, "device", "pool"),
        "The part that a Mac's GPU is working on now. An idle model is not in it.",
    ),
    Metric(
        "device_memory_limit_bytes",
        reading(Q.DEVICE_MEMORY_LIMIT, "device", "pool"),
        "The most that the pool may hold. Limits can add up to more than the machine has.",
    ),
    Metric(
        "device_memory_headroom_bytes",
        reading(Q.DEVICE_MEMORY_HEADROOM, "device"),
        "Room for more: free VRAM, plus the available RAM that an integrated GPU may still borrow.",
    ),
    Metric(
        "device_memory_unowned_bytes",
        reading(Q.DEVICE_MEMORY_UNOWNED, "device", "pool"),
        "GTT in use that no visible process holds. Absent until every process has been tried.",
    ),
    Metric(
        "rocm_processes",
        reading(Q.ROCM_PROCESSES),
        "Processes that have ROCm open. With two or more, an idle GPU can read 100% busy.",
    ),
    Metric(
        "gpu_untimed_processes",
        reading(Q.GPU_UNTIMED_PROCESSES, "reason"),
        "Processes that may be using a GPU without latmond seeing their time on it. "
        "The reason is unreadable (they belong to another user) or ROCm (it records no time).",
    ),
)

_PROCESSES = (
    Metric(
        "process_memory_bytes",
        reading(Q.PROCESS_MEMORY, "process", "pool"),
        "Memory of the tracked processes of one name. "
        "The pool is rss, gtt, vram or npu, or on a Mac footprint or mapped.",
    ),
    Metric(
        "process_cpu_cores",
        reading(Q.PROCESS_CPU, "process"),
        "Cores that they used in the last sample interval.",
    ),
    Metric(
        "process_engine_seconds_total",
        reading(Q.PROCESS_ENGINE, "process", "device"),
        "Time that their work ran on a GPU or NPU, summed over engines. ROCm records none.",
    ),
    Metric(
        "process_device_open",
        reading(Q.PROCESS_DEVICE_OPEN, "process", "device"),
        "How many of them have the GPU or NPU open. Older NPU drivers tell nothing else by process.",
    ),
    Metric("process_instances", reading(Q.PROCESS_INSTANCES, "process"), "How many processes bear the name."),
    Metric(
        "process_cpu_throttled_ratio",
        reading(Q.PROCESS_THROTTLED, "process"),
        "Share of the last sample interval in which a quota held back their cgroup.",
    ),
    Metric(
        "processes_unreadable",
        reading(Q.PROCESSES_UNREADABLE),
        "Processes that hide from latmond their use of the GPU and NPU or, on a Mac, their memory and CPU.",
    ),
)

_ITSELF = (
    Metric("build_info", Source(("version",), lambda _: [((__version__,), 1)]), "Always 1."),
    Metric(
        "sensor_up",
        by_sensor(lambda v: not v.error),
        "0 while a sensor fails or hangs. Absent if the host has nothing for it to read.",
    ),
    Metric(
        "sensor_failures_total", by_sensor(lambda v: v.failures), "Samples that a sensor did not deliver."
    ),
    Metric(
        "sensor_rejected_values_total",
        reading(Q.SENSOR_REJECTED, "sensor"),
        "Sentinels and impossible values that a device gave, and that were dropped.",
    ),
    Metric(
        "sensor_duration_seconds",
        by_sensor(lambda v: v.duration_seconds),
        "How long its latest read took, or has taken so far.",
    ),
    Metric(
        "sensor_last_success_timestamp_seconds",
        by_sensor(lambda v: v.last_success_timestamp),
        "When it last delivered.",
    ),
    Metric("store_up", single(lambda s: s.history.store_up), "0 while the database cannot be used."),
    Metric(
        "snapshot_timestamp_seconds",
        single(lambda s: s.timestamp),
        "When these values were put together. Scrapes are answered from a cache.",
    ),
    Metric(
        "clock_gaps_total",
        single(lambda s: s.daemon.gaps),
        "Suspends, clock steps and times that the daemon was held up.",
    ),
    Metric(
        "config_last_reload_successful",
        single(lambda s: not s.daemon.reload_error),
        "0 if the last reload was refused.",
    ),
    Metric(
        "config_last_reload_success_timestamp_seconds",
        single(lambda s: s.daemon.reloaded_timestamp),
        "When the settings in force were loaded.",
    ),
    Metric(
        "daemon_start_timestamp_seconds",
        single(lambda s: s.daemon.started_timestamp),
        "When the daemon started.",
    ),
    Metric(
        "daemon_cpu_seconds_total",
        reading(Q.DAEMON_CPU),
        "CPU time of the daemon's own process, without workers.",
    ),
    Metric("daemon_memory_bytes", reading(Q.DAEMON_MEMORY), "Its resident memory."),
    Metric("daemon_open_files", reading(Q.DAEMON_OPEN_FILES), "Its open file descriptors."),
    Metric("daemon_threads", reading(Q.DAEMON_THREADS), "Its threads."),
)

GROUPS = {
    "Verdicts": _VERDICTS,
    "Canaries": _CANARIES,
    "LLM servers": _LLMS,
    "Host": _HOST,
    "Devices": _DEVICES,
    "Processes": _PROCESSES,
    "latmond itself": _ITSELF,
}
METRICS = tuple(metric for group in GROUPS.values() for metric in group)
