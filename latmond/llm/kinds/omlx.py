"""oMLX, which serves MLX models on a Mac."""

from dataclasses import replace

from latmond.llm.fields import number, text
from latmond.llm.kind import Json, ServerKind, chats_by_name
from latmond.llm.traffic import Reading
from latmond.model.devices import DeviceKind
from latmond.model.llm import LlmState, LoadedModel, ServerStatus
from latmond.model.requests import Source

_ROUNDING = 0.05
"""It gives its mean speeds to a tenth of a token a second."""


def _reading(reply: Json) -> Reading:
    """Its mean speeds are all its tokens over all its seconds, which gives the seconds."""
    depth, cached = number(reply, "total_prompt_tokens"), number(reply, "total_cached_tokens")
    generated = number(reply, "total_completion_tokens")
    new = None if depth is None or cached is None else depth - cached
    totals = {
        "requests": number(reply, "total_requests"),
        "generated": generated,
        "new": new,
        "cached": cached,
    }
    errors = {}
    for key, tokens, speed in (
        ("decode_seconds", generated, number(reply, "avg_generation_tps")),
        ("prefill_seconds", new, number(reply, "avg_prefill_tps")),
    ):
        if tokens is not None and speed is not None:
            seconds = tokens / speed if speed >= _ROUNDING else 0.0
            totals[key], errors[key] = seconds, seconds * _ROUNDING / max(speed, _ROUNDING)
    return Reading(totals, number(reply, "active_requests"), errors)


class Omlx(ServerKind):
    name, path = "oMLX", "/api/status"
    programs, ports = ("omlx*",), (8000,)
    processes = programs
    log_paths = (".omlx/logs/server.log",)
    probe_cost = "could push one of your prompts out of its cache, and put off unloading the model"

    @staticmethod
    def recognises(reply: Json) -> bool:
        return isinstance(reply.get("loaded_models"), list) and "waiting_requests" in reply

    async def status(self, reply: Json) -> ServerStatus:
        waiting = number(reply, "waiting_requests")
        names = [name for name in reply["loaded_models"] if isinstance(name, str)]
        return self.loaded(
            [
                LoadedModel(name, device=DeviceKind.GPU, chats=chats_by_name(name), full=bool(waiting))
                for name in names
            ],
            LlmState.LOADING if number(reply, "models_loading") else LlmState.UNLOADED,
            version=text(reply, "version"),
            running=number(reply, "active_requests"),
            waiting=waiting,
        )

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        reading = _reading(await self.http.get(self.path))
        if len(status.models) == 1:
            self.traffic.keep({model.name})
            return self.counted(status, model.name, reading)
        # It counts all its models together, and a mix of them has no usual speed.
        self.traffic.keep({""})
        totals = {key: total for key, total in reading.totals.items() if key not in reading.errors}
        return self.counted(status, "", replace(reading, totals=totals))

    def source(self, status: ServerStatus) -> Source:
        remedy = "To have each request judged, name its `.omlx/logs/server.log` in `llm.log`."
        return Source("its counters, as rough means", remedy)
