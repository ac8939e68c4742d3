"""vLLM. Its metrics tell its queue, its traffic, and whether it sleeps."""

from latmond.llm.fields import metric, rows, text
from latmond.llm.kind import Json, ServerKind, chats_by_name, owned_by, queued
from latmond.llm.traffic import counters
from latmond.model.llm import LlmState, LoadedModel, ServerStatus


class Vllm(ServerKind):
    name, path = "vLLM", "/v1/models"
    programs, ports = ("vllm*", "VLLM::*"), (8000,)
    processes = programs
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
        counted = counters(
            exposition,
            decode=("vllm:request_generation_tokens_sum", "vllm:request_decode_time_seconds_sum"),
            prefill=("vllm:request_prefill_kv_computed_tokens_sum", "vllm:request_prefill_time_seconds_sum"),
        )
        if "decode" in counted:  # Each request's decode time starts at its first token.
            tokens, seconds = counted["decode"]
            requests = metric(exposition, "vllm:request_generation_tokens_count") or 0
            counted["decode"] = tokens - requests, seconds
        running = metric(exposition, "vllm:num_requests_running")
        waiting = metric(exposition, "vllm:num_requests_waiting")
        return queued(status, running, waiting, counters=counted)

    def cost_now(self, status: ServerStatus) -> str:
        """Each request takes cache blocks from the prompts that were used least lately."""
        return self.probe_cost if self._caches else ""
