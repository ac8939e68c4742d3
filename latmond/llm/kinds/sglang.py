"""SGLang. Its /health runs an inference, so that is never asked."""

from latmond.llm.fields import metric, rows, text
from latmond.llm.kind import Json, ServerKind, chats_by_name, owned_by, queued
from latmond.llm.traffic import counters
from latmond.model.llm import LoadedModel, ServerStatus

_BETWEEN_TOKENS = "sglang:inter_token_latency_seconds"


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
        counted = counters(exposition, decode=(f"{_BETWEEN_TOKENS}_count", f"{_BETWEEN_TOKENS}_sum"))
        return queued(status, running, waiting, counters=counted)
