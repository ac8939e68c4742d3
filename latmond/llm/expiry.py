"""Keeps probes from holding a model in memory: one that expires is probed only after someone else used it."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from latmond.model.llm import LlmError, LoadedModel, ServerStatus

UNUSED = "nobody has used the model since the last probe, and another would keep it from expiring"
_MARGIN_SECONDS = 2.0
_SETTLE_TRIES, _SETTLE_SECONDS = 10, 0.1


class ExpiryGuard:
    def __init__(self, clock: Callable[[], float], wall: Callable[[], float]) -> None:
        self._clock, self._wall = clock, wall
        self._touched: float | None = None
        self._expires: dict[str, float] = {}
        """When each model was to expire after our last probe of it."""

    def touch(self) -> None:
        self._touched = self._clock()

    def forget(self) -> None:
        self._touched = None

    def objection(self, model: LoadedModel, idle_timeout: float | None, error: float) -> str:
        if model.expires == math.inf:
            return ""
        if model.expires is not None:
            if abs(self._expires.get(model.name, -math.inf) - model.expires) <= error:
                return UNUSED
            return (
                "the model is idle, or about to be" if model.expires < self._wall() + _MARGIN_SECONDS else ""
            )
        if self._touched is None or idle_timeout in (None, math.inf):
            return ""
        # Without the time of expiry, the sign of other use is that the model has outlived our last touch.
        assert idle_timeout
        return UNUSED if self._clock() - self._touched < idle_timeout + _MARGIN_SECONDS else ""

    async def after_probe(self, model: LoadedModel, status: Callable[[], Awaitable[ServerStatus]]) -> None:
        self.touch()
        if model.expires in (None, math.inf):
            return
        with suppress(LlmError):
            for _ in range(_SETTLE_TRIES):  # The expiry moves a moment after the reply ends.
                await asyncio.sleep(_SETTLE_SECONDS)
                found = {each.name: each.expires for each in (await status()).models}
                self._expires = {name: at for name, at in self._expires.items() if name in found}
                if (expires := found.get(model.name)) is not None:
                    self._expires[model.name] = expires
                if expires != model.expires:
                    break
