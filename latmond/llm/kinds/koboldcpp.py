"""KoboldCpp, which serves one request at a time."""

from latmond.llm.fields import number, rows, text
from latmond.llm.http import parse_json
from latmond.llm.kind import Json, ServerKind
from latmond.llm.traffic import Reading, whole
from latmond.model.llm import LoadedModel, ServerStatus
from latmond.model.requests import Request, Source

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

    async def with_queue(self, status: ServerStatus, model: LoadedModel) -> ServerStatus:
        activity = parse_json(await self.http.maybe("/api/extra/perf"))
        if number(activity, "idle") == 0:  # Its count may be ahead of its times until the request ends.
            self.traffic.fresh.add(model.name)
            return status
        drafts = [number(activity, f"last_draft_{outcome}") or 0 for outcome in ("success", "failed")]
        latest = Request(
            generated_tokens=whole(number(activity, "last_token_count")),
            decode_seconds=number(activity, "last_eval_time") or None,
            depth=whole(number(activity, "last_input_count")),  # It does not tell how many were cached.
            drafted_tokens=round(sum(drafts)) or None,
        )
        reading = Reading({"requests": number(activity, "total_gens")}, running=0, latest=latest)
        return self.counted(status, model.name, reading)

    def source(self, status: ServerStatus) -> Source:
        return Source("its figures for the latest request at each poll")
