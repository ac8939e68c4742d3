"""One visit to an LLM server: look, and probe if that is due and does no harm."""

import asyncio
import time
from contextlib import nullcontext

from latmond.engine.llm_servers import LlmBoard
from latmond.llm.server import LlmServer
from latmond.model.llm import Completion, LlmError, NoChatError


async def visit(server: LlmServer, board: LlmBoard, turn: asyncio.Lock) -> None:
    """The look is within the turn, or the model could go between it and the probe."""
    target = server.target
    probing, arrived = board.is_due(target), time.monotonic()
    async with turn if probing else nullcontext():
        try:
            look = await server.consider(await server.recognise())
        except LlmError as error:
            board.on_look(target, error)
            return
        board.on_look(target, look)
        if probing and look.chosen and board.begin(target, time.monotonic() - arrived):
            outcome: Completion | LlmError | NoChatError | None = None
            try:
                outcome = await server.complete(look, look.chosen)
            except (LlmError, NoChatError) as error:
                outcome = error
            finally:
                board.end(target, outcome)
