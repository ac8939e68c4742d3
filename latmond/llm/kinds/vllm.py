"""vLLM. Its metrics tell its queue, its traffic, and whether it sleeps."""

from latmond.llm.fields import metric, rows, text
from latmond.llm.kind import Json, ServerKind, chats_by_name, owned_by, queued
from latmond.llm.traffic import Reading
from latmond.model.llm import LlmState, LoadedModel, ServerStatus
from latmond.model.requests import Source
from latmond.model.verdicts import Cause

_FIXES = {
    Cause.ON_CPU: (
        "Install the build of vLLM that is made for your GPU, and start it without `--cpu-offload-gb`."
    ),
    Cause.CACHE_LOST: (
        "Keep the start of the prompt the same on every turn, start vLLM with `--enable-prefix-caching`, "
        "and give its cache more room with `--gpu-memory-utilization`."
    ),
    Cause.RELOADING: (
        "vLLM loads its model only when it starts or wakes, so look in its log for what keeps restarting it."
    ),
    Cause.QUEUEING: ("Raise `--max-num-seqs`, or if its cache is full, raise `--gpu-memory-utilization`."),
    Cause.STUCK: ("Restart vLLM, and if it hangs again, try `--enforce-eager`."),
}
_COUNTERS = {
    "requests": "request_generation_tokens_count",
    "generated": "request_generation_tokens_sum",
    "decode_seconds": "request_decode_time_seconds_sum",
    "drafted": "spec_decode_num_draft_tokens_total",
    "depth": "request_prompt_tokens_sum",
    "new": "request_prefill_kv_computed_tokens_sum",
    "prefill_seconds": "request_prefill_time_seconds_sum",
    "queued_seconds": "request_queue_time_seconds_sum",
}


def _totals(exposition: bytes) -> dict[str, float | None]:
    found = {key: metric(exposition, f"vllm:{name}") for key, name in _COUNTERS.items()}
    tokens = metric(exposition, "vllm:generation_tokens_total")
    first_tokens = metric(exposition, "vllm:time_to_first_token_seconds_count")
    if tokens is None or first_tokens is None:
        return found
    batches_of_one = metric(exposition, "vllm:iteration_tokens_total_bucket", 'le="1.0"')
    return found | {"steps": tokens - first_tokens, "lone_steps": batches_of_one}


class Vllm(ServerKind):
    name, path = "vLLM", "/v1/models"
    programs, ports = ("vllm*", "VLLM::*"), (8000,)
    processes = programs
    fixes = _FIXES
    _caches = True

    @staticmethod
    def recognises(reply: Json) -> bool:
        return owned_by("vllm", reply)

    async def status(self, reply: Json) -> ServerStatus:
        version, names = await self.version("/version"), [text(row, "id") for row in rows(reply, "data")]
        return self.loaded([LoadedModel(name, chats=chats_by_name(name)) for name in names], version=version)

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        exposition = await self.http.maybe("/metrics")
        if metric(exposition, "vllm:engine_sleep_state", 'sleep_state="awake"') == 0:
            return self.loaded([], LlmState.SLEEPING, version=status.version)
        self._caches = not metric(exposition, "vllm:cache_config_info", 'enable_prefix_caching="False"')
        running = metric(exposition, "vllm:num_requests_running")
        waiting = metric(exposition, "vllm:num_requests_waiting")
        started = metric(exposition, "process_start_time_seconds")
        reading = Reading(_totals(exposition), running, started=started)
        # The first is the model itself, under which its adapters are counted too.
        return queued(self.counted(status, status.models[0].name, reading), running, waiting)

    def source(self, status: ServerStatus) -> Source:
        if self.traffic.counting or not status.models:
            return Source("its counters, as means")
        return Source(remedy="Start it without `--disable-log-stats`, and let latmond reach its `/metrics`.")

    def cost_now(self, status: ServerStatus) -> str:
        """Each request takes cache blocks from the prompts that were used least lately."""
        return self.probe_cost if self._caches else ""
