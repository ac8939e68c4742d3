"""Ollama. It does not show its prompt cache, and reloads a model when a request's options differ."""

import math
import re

from latmond.llm.fields import number, part, rows, text, timestamp
from latmond.llm.http import parse_json
from latmond.llm.kind import NAME_THE_LOG, RUN_BESIDE, Connection, Json, ServerKind, chats_by_name
from latmond.model.devices import DeviceKind
from latmond.model.llm import Completion, LlmError, LoadedModel, NoChatError, ServerStatus
from latmond.model.requests import Source
from latmond.model.verdicts import Cause

_RELOAD_SECONDS = 1.0
_FOREVER_SECONDS = 365 * 86400
_COMPARES_CUT_CONTEXT = (0, 30)
_FIXES = {
    Cause.ON_CPU: (
        "Restart Ollama, and if `ollama ps` still shows the CPU, lower `OLLAMA_CONTEXT_LENGTH` so that the "
        "model fits, or look in its log for why it found no GPU."
    ),
    Cause.CACHE_LOST: (
        "Keep the start of the prompt the same on every turn (for Claude Code, set "
        "`CLAUDE_CODE_ATTRIBUTION_HEADER=0`), and set `OLLAMA_CONTEXT_LENGTH` high enough for the whole "
        "conversation."
    ),
    Cause.RELOADING: (
        "Have every client send the same `num_ctx`, or none and set `OLLAMA_CONTEXT_LENGTH`; if models take"
        " turns, raise `OLLAMA_MAX_LOADED_MODELS`; if it unloads after each request, raise `keep_alive`."
    ),
    Cause.QUEUEING: (
        "Raise `OLLAMA_NUM_PARALLEL`, or turn off your client's background requests, such as those for "
        "titles and tags."
    ),
    Cause.STUCK: ("Restart Ollama, and limit the length of a reply with `num_predict`."),
}


class Ollama(ServerKind):
    name, path = "Ollama", "/api/ps"
    programs, ports = ("ollama*",), (11434,)
    processes = ("ollama*", "llama-server")
    log_paths, logs_requests = (".ollama/logs/server.log",), True
    fixes = _FIXES
    probe_cost = "would replace the prompt that it has cached, and put off unloading the model"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._version = ""
        self._shown: tuple[str, Json] | None = None
        self._reloaded: set[str] = set()

    @staticmethod
    def recognises(reply: Json) -> bool:
        return "models" in reply

    async def status(self, reply: Json) -> ServerStatus:
        self._version = await self.version("/api/version")
        return self.loaded([self._model(row) for row in rows(reply, "models")], version=self._version)

    def source(self, status: ServerStatus) -> Source:
        return Source(remedy=NAME_THE_LOG if self.target.local else RUN_BESIDE)

    def _model(self, row: Json) -> LoadedModel:
        size, on_gpu, expires = number(row, "size"), number(row, "size_vram"), timestamp(row, "expires_at")
        share = min(on_gpu / size, 1) if size and on_gpu is not None else None
        name = text(row, "name") or text(row, "model")
        return LoadedModel(
            name,
            size,
            share,
            None if share is None else DeviceKind.GPU if share else DeviceKind.CPU,
            chats="bert" not in text(part(row, "details"), "family") and chats_by_name(name),
            context=round(number(row, "context_length") or 0) or None,
            expires=math.inf if expires and expires - self.wall() > _FOREVER_SECONDS else expires,
        )

    async def _show(self, model: LoadedModel) -> Json:
        if not self._shown or self._shown[0] != model.name:
            try:
                shown = parse_json(await self.http.read("/api/show", {"model": model.name}))
            except LlmError as error:
                if error.status not in (404, 405, 501):
                    raise
                shown = {}
            self._shown = model.name, shown if isinstance(shown, dict) else {}
        return self._shown[1]

    async def objection(self, model: LoadedModel) -> str:
        if model.name in self._reloaded:
            return "a probe made Ollama reload the model, so its users set options that it does not show"
        shown = await self._show(model)
        if isinstance(capabilities := shown.get("capabilities"), list) and "completion" not in capabilities:
            raise NoChatError
        # Older versions compare the length that was asked for, and show only what they cut that down to.
        info, version = part(shown, "model_info"), tuple(map(int, re.findall(r"\d{1,9}", self._version)[:2]))
        longest = number(info, f"{text(info, 'general.architecture')}.context_length")
        at_longest = model.context and model.context == longest
        if version < _COMPARES_CUT_CONTEXT and at_longest and self.target.num_ctx is None:
            return "at the model's full context a probe could reload it; set `num_ctx`"
        return ""

    def request(self, model: LoadedModel) -> tuple[str, Json]:
        # Raw, since it counts a template's cached tokens as prefilled. Any keep_alive would replace the
        # owner's, and another context length would reload the model.
        context = model.context if self.target.num_ctx is None else self.target.num_ctx
        options = {"num_predict": self.target.tokens, "temperature": 0}
        options |= {"num_ctx": context} if context else {}
        return "/api/generate", {
            "model": model.name,
            "prompt": self.prompt(),
            "raw": True,
            "options": options,
        }

    def on_completion(self, model: LoadedModel, completion: Completion) -> None:
        if (completion.load_seconds or 0) > max(_RELOAD_SECONDS, completion.seconds / 2):
            self._reloaded.add(model.name)
