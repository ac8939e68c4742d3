"""Lemonade, which runs llama.cpp, FastFlowLM and others behind one port."""

import json
from dataclasses import replace

from latmond.llm.fields import metric, number, part, rows, text
from latmond.llm.http import parse_json
from latmond.llm.kind import Json, ServerKind
from latmond.llm.kinds.llama_server import totals
from latmond.llm.traffic import Reading, whole
from latmond.model.devices import DeviceKind
from latmond.model.llm import MAX_MODELS, LlmError, LlmReason, LlmState, LoadedModel, ServerStatus
from latmond.model.requests import Request, Source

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


def _counters(exposition: bytes, model: LoadedModel) -> Reading | None:
    """Those that it passes on from llama.cpp, with its own count of requests."""
    label = f"model_name={json.dumps(model.name)}"
    found = totals(exposition, "lemonade_llamacpp_", label)
    if found["generated"] is None:
        return None
    running = metric(exposition, "lemonade_llamacpp_requests_processing", label)
    found["requests"] = metric(exposition, "lemonade_model_requests_total", label)
    return Reading(found, running, early_prompts=True)


def _latest(stats: object, status: ServerStatus) -> Reading:
    """The latest request of any model. Its speed counts only if a single one is loaded."""
    tokens, speed = number(stats, "output_tokens"), number(stats, "tokens_per_second")
    only = status.models[0] if len(status.models) == 1 else None
    latest = Request(
        only.name if only else "",
        generated_tokens=whole(tokens),
        decode_seconds=tokens / speed if tokens and speed else None,
        depth=whole(number(stats, "prompt_tokens")),
    )
    running = float(only.full) if only else None
    return Reading({"requests": number(stats, "request_count_total")}, running, latest=latest)


class Lemonade(ServerKind):
    name, path = "Lemonade", "/api/v1/health"
    programs, ports = ("lemonade*", "lemond"), (13305,)
    processes = ("llama-server", "flm", "ryzenai-server", "vllm*", "VLLM::*")
    probe_cost = "could push one of your prompts out of its cache, and put off unloading the model"
    _stats: object = None
    _sleeps = False

    @staticmethod
    def recognises(reply: Json) -> bool:
        return "all_models_loaded" in reply

    async def status(self, reply: Json) -> ServerStatus:
        listed = [row for row in rows(reply, "all_models_loaded") if row.get("loaded", True)]
        models = [_model(row) for row in listed if text(row, "status") not in _INACTIVE]
        self._sleeps = "sleep-idle-seconds" in str(listed).replace("_", "-")
        inactive = _INACTIVE.get(text(listed[0], "status")) if listed else None
        return self.loaded(models, inactive or LlmState.UNLOADED, version=text(reply, "version"))

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        exposition = await self._metrics()
        readings = {each.name: _counters(exposition, each) for each in status.models[:MAX_MODELS]}
        counted = {name: self.counted(status, name, reading) for name, reading in readings.items() if reading}
        before, self._stats = self._stats, parse_json(await self.http.maybe("/api/v1/stats"))
        self.traffic.keep(counted.keys() or {""})
        if not counted:
            self.counted(status, "", _latest(self._stats, status))
        # Older versions count nothing, so the speed shown is always that of the latest request.
        rate, is_new = number(self._stats, "tokens_per_second"), before not in (None, self._stats)
        return replace(status, traffic={"decode": rate}) if rate and is_new else status

    async def _metrics(self) -> bytes:
        """For these it asks each llama-server, which keeps that awake, and is slow during a long prompt."""
        try:
            return b"" if self._sleeps else await self.http.maybe("/metrics")
        except LlmError as error:
            if error.reason not in (LlmReason.TIMEOUT, LlmReason.TOO_LARGE):
                raise
            return b""

    def source(self, status: ServerStatus) -> Source:
        if self.traffic.counting or not status.models:
            return Source("its counters")
        return Source(remedy="Upgrade Lemonade, since this version does not count its requests.")

    def request(self, model: LoadedModel) -> tuple[str, Json]:
        """With no temperature, since FastFlowLM may be behind it."""
        return "/api/v1/chat/completions", self.chat(model)


class LemonadeWithoutPrefix(Lemonade):
    path = "/v1/health"
