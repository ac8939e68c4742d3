"""LM Studio. Its source is closed, so no probe can be shown to be harmless."""

from latmond.llm.fields import number, rows, text
from latmond.llm.kind import Json, ServerKind
from latmond.model.llm import LoadedModel, ServerStatus
from latmond.model.requests import Source
from latmond.model.verdicts import Cause

_FIXES = {
    Cause.ON_CPU: (
        "Choose a runtime for your GPU in LM Studio's settings, and load the model with `lms load --gpu max`."
    ),
    Cause.CACHE_LOST: (
        "Keep the start of the prompt the same on every turn (for Claude Code, set "
        "`CLAUDE_CODE_ATTRIBUTION_HEADER=0`), and load the model with a `--context-length` that holds the "
        "whole conversation."
    ),
    Cause.RELOADING: (
        "Load the models that you use with `lms load`, so that Auto-Evict and the idle TTL leave them loaded."
    ),
    Cause.QUEUEING: (
        "Raise Max Concurrent Predictions when you load the model, or turn off your client's background "
        "requests, such as those for titles and tags."
    ),
    Cause.STUCK: (
        "Run `lms unload --all` and load the model again, and have your clients limit the length of a reply"
        " with `max_tokens`."
    ),
}


class LmStudio(ServerKind):
    name, path = "LM Studio", "/api/v1/models"
    programs, ports = ("LM Studio*", "lm-studio*", "llmster"), (1234,)
    processes = programs  # Its own copies of node and llama-server go by its name.
    log_paths, log_names_models = (".lmstudio/server-logs",), False
    fixes = _FIXES
    probe_cost = "could push one of your prompts out of its cache, and put off unloading the model"
    expiry_error = 2.0  # It gives the seconds that are left, not the time.

    @staticmethod
    def recognises(reply: Json) -> bool:
        return any("loaded_instances" in row for row in rows(reply, "models"))

    async def status(self, reply: Json) -> ServerStatus:
        listed = rows(reply, "models")
        return self.loaded(
            [self._model(row, each) for row in listed for each in rows(row, "loaded_instances")]
        )

    def source(self, status: ServerStatus) -> Source:
        return Source(
            remedy="Run latmond on its machine, turn on its verbose logging, and use a GGUF model: "
            "only then does `~/.lmstudio/server-logs` give speeds."
        )

    def _model(self, row: Json, instance: Json) -> LoadedModel:
        left = number(instance, "remaining_ttl_seconds")
        return LoadedModel(
            text(instance, "id"),
            number(row, "size_bytes"),
            chats=row.get("type") == "llm",
            expires=None if left is None else self.wall() + left,
        )


class OlderLmStudio(LmStudio):
    path = "/api/v0/models"

    @staticmethod
    def recognises(reply: Json) -> bool:
        return any("state" in row for row in rows(reply, "data"))

    async def status(self, reply: Json) -> ServerStatus:
        loaded = [row for row in rows(reply, "data") if row.get("state") == "loaded"]
        return self.loaded(
            [LoadedModel(text(r, "id"), chats=r.get("type") in ("llm", "vlm")) for r in loaded]
        )
