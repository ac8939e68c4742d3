"""One visit to an LLM server: look, and probe if that is due and does no harm."""

import asyncio
import time
from contextlib import nullcontext

from latmond.engine.llm_servers import LlmMonitors
from latmond.llm.server import LlmServer
from latmond.model.llm import Completion, LlmError, NoChatError


async def poll(server: LlmServer, servers: LlmMonitors, turn: asyncio.Lock) -> None:
    """The look is within the turn, or the model could go between it and the probe."""
    target = server.target
    probing, arrived = servers.is_due(target), time.monotonic()
    async with turn if probing else nullcontext():
        try:
            status = await server.consider(await server.recognise())
        except LlmError as error:
            servers.on_status(target, error)
            return
        servers.on_status(target, status)
        if probing and status.chosen and servers.begin(target, time.monotonic() - arrived):
            outcome: Completion | LlmError | NoChatError | None = None
            try:
                outcome = await server.complete(status, status.chosen)
            except (LlmError, NoChatError) as error:
                outcome = error
            finally:
                servers.end(target, outcome)
