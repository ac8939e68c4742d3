"""KoboldCpp, which serves one request at a time."""

from latmond.llm.fields import number, rows, text
from latmond.llm.http import parse_json
from latmond.llm.kind import Json, ServerKind
from latmond.model.llm import LoadedModel, ServerStatus

_NO_MODEL = "inactive"


class KoboldCpp(ServerKind):
    name, path = "KoboldCpp", "/api/extra/version"
    programs, ports = ("koboldcpp*",), (5001,)
    processes = programs
    probe_cost = "would replace the prompt that it has cached"

    @staticmethod
    def recognises(reply: Json) -> bool:
        return reply.get("result") == "KoboldCpp"

    async def status(self, reply: Json) -> ServerStatus:
        name = text(next(iter(rows(await self.http.get("/v1/models"), "data")), {}), "id")
        activity = parse_json(await self.http.maybe("/api/extra/perf"))
        idle = number(activity, "idle")
        return self.loaded(
            [] if name == _NO_MODEL else [LoadedModel(name, full=idle == 0)],
            version=text(reply, "version"),
            running=None if idle is None else float(not idle),
            waiting=number(activity, "queue"),
        )
