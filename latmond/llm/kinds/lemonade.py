"""Lemonade, which runs llama.cpp, FastFlowLM and others behind one port."""

from dataclasses import replace

from latmond.llm.fields import number, part, rows, text
from latmond.llm.http import parse_json
from latmond.llm.kind import Json, ServerKind
from latmond.model.devices import DeviceKind
from latmond.model.llm import LlmState, LoadedModel, ServerStatus

_EVICTS_SECONDS = 300.0
_DEVICES = (DeviceKind.NPU, DeviceKind.GPU, DeviceKind.CPU)
_INACTIVE = {
    "loading": LlmState.LOADING,
    "downsizing": LlmState.SLEEPING,
    "downsized": LlmState.SLEEPING,
    "evicting": LlmState.UNLOADED,
    "unloaded": LlmState.UNLOADED,
}


def _model(row: Json) -> LoadedModel:
    options = part(row, "recipe_options")
    evicts = options.get("auto_evict") is True and row.get("pinned") is not True
    return LoadedModel(
        text(row, "model_name"),
        device=next((kind for kind in _DEVICES if kind in text(row, "device")), None),
        chats=row.get("type", "llm") == "llm" and row.get("recipe") != "cloud",  # That one is paid for.
        full=row.get("is_busy") is True,
        idle_timeout=(number(options, "evict_idle_timeout") or _EVICTS_SECONDS) if evicts else None,
        last_used=number(row, "last_use"),
    )


class Lemonade(ServerKind):
    name, path = "Lemonade", "/api/v1/health"
    programs, ports = ("lemonade*", "lemond"), (13305,)
    probe_cost = "could push one of your prompts out of its cache, and put off unloading the model"
    _stats: object = None

    @staticmethod
    def recognises(reply: Json) -> bool:
        return "all_models_loaded" in reply

    async def status(self, reply: Json) -> ServerStatus:
        listed = [row for row in rows(reply, "all_models_loaded") if row.get("loaded", True)]
        models = [_model(row) for row in listed if text(row, "status") not in _INACTIVE]
        inactive = _INACTIVE.get(text(listed[0], "status")) if listed else None
        return self.loaded(models, inactive or LlmState.UNLOADED, version=text(reply, "version"))

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        """It tells only the speed of its latest request."""
        before, self._stats = self._stats, parse_json(await self.http.maybe("/api/v1/stats"))
        rate = number(self._stats, "tokens_per_second")
        is_new = before not in (None, self._stats)
        return replace(status, traffic={"decode": rate}) if rate and is_new else status

    def request(self, model: LoadedModel) -> tuple[str, Json]:
        """With no temperature, since FastFlowLM may be behind it."""
        return "/api/v1/chat/completions", self.chat(model)


class LemonadeWithoutPrefix(Lemonade):
    path = "/v1/health"
