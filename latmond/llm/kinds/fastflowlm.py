"""FastFlowLM, which runs one model on AMD's NPU."""

import re

from latmond.llm.fields import number, rows, text
from latmond.llm.kind import NAME_THE_LOG, RUN_BESIDE, Json, ServerKind
from latmond.model.devices import DeviceKind
from latmond.model.llm import LlmMode, LlmState, LoadedModel, ServerStatus
from latmond.model.requests import Source

_NO_MODEL = "model-faker"
_NAMES_A_MODEL = re.compile(r"\bserve +[^- ]")


class FastFlowLm(ServerKind):
    name, path = "FastFlowLM", "/api/npu/status"
    programs, ports = ("flm",), (52625,)
    processes = programs
    logs_requests = True
    probe_cost = "would wipe the one prompt that it caches"

    @staticmethod
    def recognises(reply: Json) -> bool:
        return "active_requests" in reply

    async def status(self, reply: Json) -> ServerStatus:
        running, version = number(reply, "active_requests"), await self.version("/api/version")
        # With no chat model, /api/ps looks up a key that is not there, which may crash the server.
        has_model = self.target.model or _NAMES_A_MODEL.search(await self.command() or "")
        if not has_model and self.target.mode is not LlmMode.ACTIVE:
            return self.loaded([], LlmState.REACHABLE, version=version, running=running)
        names = [text(r, "name") or text(r, "model") for r in rows(await self.http.get("/api/ps"), "models")]
        models = [
            LoadedModel(name, device=DeviceKind.NPU, full=bool(running))
            for name in names
            if name != _NO_MODEL
        ]
        return self.loaded(models, version=version, running=running)

    def source(self, status: ServerStatus) -> Source:
        return Source(remedy=NAME_THE_LOG if self.target.local else RUN_BESIDE)

    def request(self, model: LoadedModel) -> tuple[str, Json]:
        """With no temperature, which it would keep for everyone's later requests."""
        return "/v1/chat/completions", self.chat(model)
