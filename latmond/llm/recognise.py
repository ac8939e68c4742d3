"""Finds out which kind a server is, and asks it what is loaded."""

from latmond.llm.http import parse_json
from latmond.llm.kind import Connection, ServerKind, owned_by
from latmond.llm.kinds import KINDS
from latmond.llm.kinds.llama_server import LlamaServer
from latmond.llm.kinds.other import MlxLm, OpenAiCompatible
from latmond.model.llm import LlmError, LlmReason, LlmState, ServerStatus


class Recogniser:
    """Recognises the server once, and again at any sign that another has taken its port."""

    def __init__(self, connection: Connection) -> None:
        self.kind: ServerKind = OpenAiCompatible(connection)
        self._connection, self._http = connection, connection.http
        self._version: str | None = None
        """None after a failure."""

    def _become(self, kind: type[ServerKind]) -> ServerKind:
        if type(self.kind) is not kind:
            self.kind = kind(self._connection)
        return self.kind

    async def _ask(self, kind: type[ServerKind]) -> ServerStatus | None:
        # An error on the route that used to tell what is loaded must not pass for a server that never does.
        try:
            read = self._http.read if type(self.kind) is kind else self._http.maybe
            reply = parse_json(await read(kind.path))
        except LlmError as error:
            if not error.status or error.status == 429 or (error.status >= 500 and error.status != 501):
                raise
            return None
        if isinstance(reply, dict) and kind.recognises(reply):
            return await self._become(kind).status(reply)
        return None

    async def status(self) -> ServerStatus:
        version, self._version = self._version, None
        try:
            known = type(self.kind) in KINDS and version is not None
            status = await self._ask(type(self.kind)) if known else None
            if not status or status.version != version:
                status = await self._recognise()
        except LlmError as error:
            if error.reason is LlmReason.OVERLOADED and "loading model" in str(error).lower():
                return self._become(LlamaServer).loaded([], LlmState.LOADING)
            raise
        self._version = status.version
        return status

    async def _recognise(self) -> ServerStatus:
        for kind in KINDS:
            if status := await self._ask(kind):
                return status
        try:
            listed = await self._http.get("/v1/models")
        except LlmError as error:
            if error.status not in (400, 404, 405, 501):
                raise
            listed = {}
        if owned_by("llamacpp", listed):
            await self._http.get("/props")  # Only a wrong key can have hidden it, and this says so.
        is_mlx = (
            self._http.software.startswith("BaseHTTP")
            and listed.get("object") == "list"
            and parse_json(await self._http.maybe("/health")) == {"status": "ok"}
        )
        return await self._become(MlxLm if is_mlx else OpenAiCompatible).status(listed)
