"""Limits the number of TLS handshakes. asyncio does not, so idle clients could take every descriptor."""

import asyncio
import ssl
from collections.abc import Callable
from typing import cast

MAX_HANDSHAKES = 32
"""Each takes a buffer of 256 KiB in asyncio, so this also bounds their memory."""
_HANDSHAKE_SECONDS = 10.0


class _PendingTls(asyncio.Protocol):
    """Holds what arrives between the end of the handshake and the hand-over."""

    def __init__(self, arrived: Callable[[asyncio.Transport, "_PendingTls"], None]) -> None:
        self._arrived = arrived
        self.early = b""
        self.lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._arrived(cast(asyncio.Transport, transport), self)

    def data_received(self, data: bytes) -> None:
        self.early += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True


class Handshakes:
    """Hands each client to `serve` after its handshake. At the limit, the oldest handshake is dropped."""

    def __init__(self, serve: Callable[[], asyncio.Protocol], crowded: Callable[[], None]) -> None:
        self._serve, self._crowded = serve, crowded
        self._pending: dict[asyncio.Task[None], asyncio.Transport] = {}

    def protocol(self, context: ssl.SSLContext) -> asyncio.Protocol:
        def arrived(transport: asyncio.Transport, pending: _PendingTls) -> None:
            if len(self._pending) >= MAX_HANDSHAKES:
                self._drop(next(iter(self._pending)))
                self._crowded()
            transport.pause_reading()
            task = asyncio.create_task(self._handshake(transport, pending, context))
            self._pending[task] = transport
            task.add_done_callback(lambda done: self._pending.pop(done, None))

        return _PendingTls(arrived)

    async def _handshake(
        self, plain: asyncio.Transport, pending: _PendingTls, context: ssl.SSLContext
    ) -> None:
        try:
            secure = await asyncio.get_running_loop().start_tls(
                plain,
                pending,
                context,
                server_side=True,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS,
                ssl_shutdown_timeout=1,
            )
        except OSError:
            secure = None
        if not secure or pending.lost:
            plain.abort()
            return
        protocol = self._serve()
        secure.set_protocol(protocol)
        protocol.connection_made(secure)
        if pending.early:
            protocol.data_received(pending.early)

    def _drop(self, task: asyncio.Task[None]) -> None:
        self._pending.pop(task).abort()
        task.cancel()

    def drop_all(self) -> None:
        for task in list(self._pending):
            self._drop(task)
