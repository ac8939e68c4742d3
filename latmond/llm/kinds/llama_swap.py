"""llama-swap, a proxy that starts a server for each model. Whatever it passes on restarts the model's TTL."""

import math
from urllib.parse import urlencode

from latmond.llm.fields import number, rows, text, timestamp
from latmond.llm.http import parse_json
from latmond.llm.kind import Json, ServerKind
from latmond.llm.kinds.llama_server import PROBE_OPTIONS, chats, sleep_seconds
from latmond.model.llm import MAX_MODELS, LlmState, LoadedModel, ServerStatus


class LlamaSwap(ServerKind):
    name, path = "llama-swap", "/running"
    programs, ports = ("llama-swap",), (8080,)

    @staticmethod
    def recognises(reply: Json) -> bool:
        return isinstance(reply.get("running"), list)

    async def status(self, reply: Json) -> ServerStatus:
        listed = rows(reply, "running")
        ready = [row for row in listed if row.get("state") == "ready"][:MAX_MODELS]
        starting = any(row.get("state") == "starting" for row in listed)
        models = [await self._model(row) for row in ready]
        return self.loaded(models, LlmState.LOADING if starting else LlmState.UNLOADED)

    async def _model(self, row: Json) -> LoadedModel:
        name, command = text(row, "model"), text(row, "cmd")
        sleeps_after = sleep_seconds(command)
        idle, expires = min(number(row, "ttl") or math.inf, sleeps_after), None
        if idle < math.inf and (used := await self._last_request(name)):
            expires = used + idle
        elif sleeps_after < math.inf:
            expires = 0.0  # A sleeping server still reads `ready`, so only a recent request shows it awake.
        return LoadedModel(name, chats=chats(command), idle_timeout=idle, expires=expires)

    async def _last_request(self, model: str) -> float | None:
        query = urlencode({"model": model, "limit": 1}, errors="replace")
        newest_first = rows(parse_json(await self.http.maybe(f"/api/metrics/activity?{query}")), "data")
        return timestamp(newest_first[0], "timestamp") if newest_first else None

    def request(self, model: LoadedModel) -> tuple[str, Json]:
        """With no temperature, since FastFlowLM may be behind it."""
        return "/v1/chat/completions", self.chat(model) | PROBE_OPTIONS
