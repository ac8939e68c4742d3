"""Servers that speak OpenAI's API and do not say what is loaded."""

from typing import ClassVar

from latmond.llm.kind import PROMPT, Json, ServerKind
from latmond.model.llm import LlmState, ServerStatus
from latmond.model.requests import Source


class OpenAiCompatible(ServerKind):
    name, path = "OpenAI-compatible", "/v1/models"
    programs: ClassVar[tuple[str, ...]] = ("mlx_vlm*", "local-ai")
    ports = (8080,)
    probe_cost = "may load the model that you name, and put off unloading it"

    async def status(self, reply: Json) -> ServerStatus:
        return self.loaded([], LlmState.REACHABLE)


class MlxLm(OpenAiCompatible):
    name = "mlx_lm.server"
    processes = programs = ("mlx_lm*",)
    probe_cost = "loads the model that you name in place of any other, and takes a place in its prompt cache"

    def source(self, status: ServerStatus) -> Source:
        return Source(remedy="It tells no speeds. To have it probed, set its `url` and its `model`.")

    def prompt(self) -> str:
        """Always the same, since each new one would push another out of its cache."""
        return PROMPT
