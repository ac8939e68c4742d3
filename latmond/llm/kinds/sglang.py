"""SGLang. Its /health runs an inference, so that is never asked."""

from latmond.llm.fields import metric, rows, text
from latmond.llm.kind import Json, ServerKind, chats_by_name, owned_by, queued
from latmond.llm.traffic import Reading
from latmond.model.llm import LoadedModel, ServerStatus
from latmond.model.requests import Source

_BETWEEN_TOKENS = "sglang:inter_token_latency_seconds"


def _totals(exposition: bytes) -> dict[str, float | None]:
    requests = metric(exposition, "sglang:num_requests_total")
    later_tokens = metric(exposition, f"{_BETWEEN_TOKENS}_count")
    return {
        "requests": requests,
        "generated": None if later_tokens is None else later_tokens + (requests or 0),
        "decode_seconds": metric(exposition, f"{_BETWEEN_TOKENS}_sum"),
        "depth": metric(exposition, "sglang:prompt_tokens_total"),
        "cached": metric(exposition, "sglang:cached_tokens_total"),
        "queued_seconds": metric(exposition, "sglang:queue_time_seconds_sum"),
    }


class SgLang(ServerKind):
    name, path = "SGLang", "/v1/models"
    programs, ports = ("sglang*",), (30000,)
    processes = programs

    @staticmethod
    def recognises(reply: Json) -> bool:
        return owned_by("sglang", reply)

    async def status(self, reply: Json) -> ServerStatus:
        names = [text(row, "id") for row in rows(reply, "data")]
        return self.loaded([LoadedModel(name, chats=chats_by_name(name)) for name in names])

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        exposition = await self.http.maybe("/metrics")
        running = metric(exposition, "sglang:num_running_reqs")
        waiting = metric(exposition, "sglang:num_queue_reqs")
        status = self.counted(status, status.models[0].name, Reading(_totals(exposition), running))
        return queued(status, running, waiting)

    def source(self, status: ServerStatus) -> Source:
        if self.traffic.counting:
            return Source("its counters, as means")
        return Source(remedy="Start it with `--enable-metrics`, and send it a request.")
