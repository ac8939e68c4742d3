"""An LLM server's replies."""

import asyncio
import json
from types import SimpleNamespace

from latmond.llm.http import Http
from latmond.llm.kind import Connection
from latmond.llm.recognise import Recogniser
from latmond.llm.stream import Stream
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmError, LlmMode, LlmReason, NoChatError
from tests.fuzz import seeds
from tests.fuzz.target import Target, named
from tests.support import llm


def llm_stream(_):
    def parse(data):
        stream = Stream(0.0, 32)
        for at in range(0, len(data), 90):
            stream.feed(data[at : at + 90], 1 + at / 1000)
        stream.result(2 + len(data) / 1000)

    timings = {"predicted_n": 3, "predicted_ms": 9, "prompt_n": 20, "prompt_ms": 5}
    replies = llm.tokens(3, timings=timings, usage={"completion_tokens": 3}), llm.GENERATED
    return Target(parse, [b"".join(p for p in each if isinstance(p, bytes)) for each in replies], (LlmError,))


class _Replies(Http):
    """Answers from a table, with no socket."""

    def __init__(self, routes):
        self.routes, self.software = routes, ""

    async def read(self, path, body=None):
        if (reply := self.routes.get(path.partition("?")[0])) is None:
            raise LlmError(LlmReason.SERVER_ERROR, "not found", 404)
        return reply


def llm_statuses(_):
    async def command():
        return None

    async def poll(http):
        target = LlmTarget("llm", "http://127.0.0.1:1", mode=LlmMode.ACTIVE)
        recogniser = Recogniser(Connection(target, http, lambda: 1.7e9, command))
        status = await recogniser.status()
        for model in status.models[:1]:
            recogniser.kind.cost_now(await recogniser.kind.with_queue(status, model))
            await recogniser.kind.objection(model)
        await recogniser.kind.read_requests(status)
        recogniser.kind.source(status)
        recogniser.kind.traffic.take()

    counters = {"requests_processing": 1, "tokens_predicted_total": 9, "tokens_predicted_seconds_total": 2}
    servers = [
        {
            path: json.dumps(reply).encode() if isinstance(reply, dict) else b"".join(reply)
            for path, reply in routes.items()
            if path not in (*llm.CHAT, "/api/generate")
        }
        for routes in (llm.llama_server(**counters), *llm.others(True).values(), *seeds.LLM_SERVERS)
    ]
    return Target(
        lambda place, data: asyncio.run(poll(_Replies(place[0] | {place[1]: data}))),
        [((routes, path), reply) for routes in servers for path, reply in routes.items()],
        (LlmError, NoChatError),
        cost=1,
    )


def llm_refusals(_):
    async def parse(status, data):
        async def body():
            yield data

        reply = SimpleNamespace(status=status, content=SimpleNamespace(iter_any=body))
        assert f"HTTP {status}" in str(await _Replies({})._refusal("/props", reply))

    bodies = seeds.documents({"error": {"code": 503, "message": "Loading model"}}, {"error": "no key"})
    return Target(
        lambda *case: asyncio.run(parse(*case)),
        list(zip((503, 401), bodies, strict=True)),
        (LlmError,),
        cost=2,
    )


TARGETS = named(llm_stream, llm_statuses, llm_refusals)
