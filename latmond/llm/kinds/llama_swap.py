"""llama-swap, a proxy that starts a server for each model. Whatever it passes on restarts the model's TTL."""

import math
from dataclasses import replace
from urllib.parse import urlencode

from latmond.llm.fields import number, part, rows, text, timestamp
from latmond.llm.http import parse_json
from latmond.llm.kind import Connection, Json, ServerKind
from latmond.llm.kinds.llama_server import PROBE_OPTIONS, chats, sleep_seconds
from latmond.llm.traffic import MAX_RECORDS, model_name, whole
from latmond.model.llm import MAX_MODELS, LlmState, LoadedModel, ServerStatus
from latmond.model.requests import Request, Source
from latmond.model.verdicts import Cause

_FIXES = {
    Cause.ON_CPU: (
        "Add `--n-gpu-layers 999` to the model's `cmd`, and check that `llama-server --list-devices` shows "
        "your GPU."
    ),
    Cause.CACHE_LOST: (
        "Keep the start of the prompt the same on every turn (for Claude Code, set "
        "`CLAUDE_CODE_ATTRIBUTION_HEADER=0`), and check that no other model is swapped in between turns."
    ),
    Cause.RELOADING: (
        "Put the models that you use together in one of llama-swap's `groups` with `swap: false`, or raise "
        "their `ttl`."
    ),
    Cause.QUEUEING: (
        "Raise `--parallel` in the model's `cmd`, or turn off your client's background requests, such as "
        "those for titles and tags."
    ),
    Cause.STUCK: (
        "Unload the model on llama-swap's page so that it starts afresh, and add `--n-predict` to its `cmd`"
        " to limit the length of a reply."
    ),
}
_CLOCK_SECONDS = 1.0
"""Its times may be in whole seconds, so requests that follow each other can seem to overlap by this much."""
_PROBE_PROMPT_TOKENS = 512


def _request(row: Json, counts_cached_as_input: bool) -> Request:
    """What it does not know is -1, which `number` leaves out."""
    tokens = part(row, "tokens")
    new, cached, generated = (number(tokens, f"{key}_tokens") for key in ("input", "cache", "output"))
    prefill, decode = number(tokens, "prompt_per_second"), number(tokens, "tokens_per_second")
    if not prefill or counts_cached_as_input:  # Only llama.cpp's timings are sure to leave the cached out.
        new = cached = None
    return Request(
        model_name(text(row, "model")),
        ended=timestamp(row, "timestamp"),
        cached_tokens=whole(cached),
        new_tokens=whole(new),
        prefill_seconds=new / max(prefill, 1e-3) if new and prefill else None,
        generated_tokens=whole(generated),
        decode_seconds=generated / max(decode, 1e-3) if generated and decode else None,
        depth=None if new is None or cached is None else round(new + cached),
        drafted_tokens=whole(number(tokens, "draft_tokens")),
        seconds=number(row, "duration_ms", 1e-3),
        failed=(number(row, "resp_status_code") or 0) >= 500,
    )


def _program(command: str) -> str:
    return next((name for name in ("llama-server", "vllm") if name in command), "")


def _overlap(one: Request, other: Request) -> bool:
    first_end = min(one.ended or 0, other.ended or 0)
    last_start = max((each.ended or 0) - (each.seconds or 0) for each in (one, other))
    return one is not other and first_end - last_start > _CLOCK_SECONDS


class LlamaSwap(ServerKind):
    name, path = "llama-swap", "/running"
    programs, ports = ("llama-swap",), (8080,)
    fixes = _FIXES

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._seen: set[tuple[float | None, float | None]] | None = None
        """The id and time of each request that was listed last time. Ids start again when it restarts."""
        self._programs: dict[str, str] = {}
        """Which program serves each model that was seen running lately."""
        self._probed = ""

    @staticmethod
    def recognises(reply: Json) -> bool:
        return isinstance(reply.get("running"), list)

    async def status(self, reply: Json) -> ServerStatus:
        listed = rows(reply, "running")
        ready = [row for row in listed if row.get("state") == "ready"][:MAX_MODELS]
        starting = any(row.get("state") == "starting" for row in listed)
        models = [await self._model(row) for row in ready]
        self._programs |= {text(row, "model"): _program(text(row, "cmd")) for row in ready}
        self._programs = dict(list(self._programs.items())[-MAX_RECORDS:])
        programs = {self._programs[model.name] for model in models}
        status = self.loaded(models, LlmState.LOADING if starting else LlmState.UNLOADED)
        return replace(status, processes=("llama-server",) if programs == {"llama-server"} else ())

    async def read_requests(self, status: ServerStatus) -> None:
        reply = parse_json(await self.http.maybe(f"/api/metrics/activity?limit={MAX_RECORDS}"))
        listed = {
            (number(row, "id"), timestamp(row, "timestamp")): _request(
                row, self._programs.get(text(row, "model")) == "vllm"
            )
            for row in reversed(rows(reply, "data")[:MAX_RECORDS])
        }
        seen, self._seen = self._seen, set(listed) if isinstance(reply, dict) and "data" in reply else None
        for key, request in listed.items():
            if seen is None or key in seen or not (request.generated_tokens or request.failed):
                continue
            if not self._is_probe(request):
                overlapped = any(_overlap(request, other) for other in listed.values())
                self.traffic.add(replace(request, overlapped=overlapped))

    def on_probe(self, model: LoadedModel) -> None:
        self._probed = model_name(model.name)

    def _is_probe(self, request: Request) -> bool:
        """Nothing marks a probe, so once we have sent one, no request as small as it counts."""
        short = (request.generated_tokens or 0) <= self.target.tokens
        return request.model == self._probed and short and (request.depth or 0) <= _PROBE_PROMPT_TOKENS

    def source(self, status: ServerStatus) -> Source:
        if self._seen is not None:
            return Source("its list of recent requests")
        return Source(remedy="Upgrade llama-swap to a version that has `/api/metrics/activity`.")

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
