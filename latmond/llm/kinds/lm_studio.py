"""LM Studio. Its source is closed, so no probe can be shown to be harmless."""

from latmond.llm.fields import number, rows, text
from latmond.llm.kind import Json, ServerKind
from latmond.model.llm import LoadedModel, ServerStatus


class LmStudio(ServerKind):
    name, path = "LM Studio", "/api/v1/models"
    programs, ports = ("LM Studio*", "lm-studio*", "llmster"), (1234,)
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
