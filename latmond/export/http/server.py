"""The listening socket, and the limit that keeps idle clients from crowding out a scrape."""

import asyncio
import errno
import logging
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from latmond.core.address import join_address, split_address
from latmond.core.errors import InputError
from latmond.export.http.auth import BasicAuth
from latmond.export.http.tls import Handshakes
from latmond.export.http.web_config import WebConfig, load_web_config, stamp

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

MAX_CONNECTIONS = 256
MAX_TLS_CONNECTIONS = 32
"""Fewer, because asyncio gives each TLS connection a buffer of 256 KiB."""
IDLE_SECONDS = 300
_WARN_AGAIN_SECONDS = 300

_log = logging.getLogger("latmond.http")
# A client's malformed request gets its 400, and must not be able to fill the log.
_log.addFilter(
    lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError | ConnectionError))
)


class ListenError(Exception):
    pass


class _Server(web.Server):
    """At the limit it drops the longest-idle connection, first among those that never asked for anything."""

    def __init__(self, handler: Handler) -> None:
        super().__init__(self._handle, access_log=None, logger=_log, keepalive_timeout=IDLE_SECONDS)
        self._handler = handler
        self._dropped_at = -math.inf
        self._silent: dict[web.RequestHandler, asyncio.Transport] = {}
        self._served: dict[web.RequestHandler, asyncio.Transport] = {}

    def warn_of_crowd(self) -> None:
        """Called for each connection that is dropped, but logs only the first after a quiet period."""
        before, self._dropped_at = self._dropped_at, time.monotonic()
        if self._dropped_at - before > _WARN_AGAIN_SECONDS:
            _log.warning("too many connections; dropping those idle longest")

    def _forget(self, connection: web.RequestHandler) -> asyncio.Transport | None:
        return self._silent.pop(connection, None) or self._served.pop(connection, None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if transport := self._forget(request.protocol):
            self._served[request.protocol] = transport
        return await self._handler(request)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        limit = MAX_TLS_CONNECTIONS if transport.get_extra_info("sslcontext") else MAX_CONNECTIONS
        if len(self._silent) + len(self._served) >= limit:
            # Half is kept for newcomers, or each would push out the one before it could speak.
            crowd = self._silent if len(self._silent) >= limit // 2 else self._served
            crowd.pop(next(iter(crowd))).abort()
            self.warn_of_crowd()
        self._silent[handler] = transport

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._forget(handler)

    def drop_all(self) -> None:
        for transport in [*self._silent.values(), *self._served.values()]:
            transport.abort()


class Listener:
    """Serves `handler` at one address, behind the web config's TLS and passwords."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._server = _Server(self._guarded)
        self._handshakes = Handshakes(self._server, self._server.warn_of_crowd)
        self._auth = BasicAuth()
        self._config = WebConfig()
        self._refused = ""
        self._listening: asyncio.Server | None = None
        self._address = ""

    @property
    def url(self) -> str:
        assert self._listening
        scheme = "https" if self._config.tls else "http"
        return f"{scheme}://{join_address(*self._listening.sockets[0].getsockname()[:2])}"

    def secure(self, config: WebConfig) -> None:
        if config.stamps != self._config.stamps:  # Connected clients must pass the new checks too.
            self._drop_all()
        self._config, self._refused = config, ""

    def follow_files(self) -> None:
        """Take up a renewed certificate or a new password. A bad one is logged once, and the old stays."""
        # A refused web config is tried again, since it may name a file that is yet to be copied.
        if not self._refused and all(stamp(path) == was for path, was in self._config.stamps.items()):
            return
        try:
            config = load_web_config(self._config.path)
            if self._config.guards - config.guards:  # The file may be half saved.
                raise InputError("dropping TLS, client certificates or every password takes a reload")
            self.secure(config)
        except InputError as error:
            if str(error) != self._refused:
                _log.error("keeping the old TLS and passwords: %s", error)
            self._refused = str(error)

    def _protocol(self) -> asyncio.Protocol:
        return self._handshakes.protocol(self._config.tls) if self._config.tls else self._server()

    async def _guarded(self, request: web.BaseRequest) -> web.StreamResponse:
        if users := self._config.users:
            refusal = await self._auth.refusal(request.headers.get("Authorization", ""), users)
            if refusal is not None:
                return refusal
        response = await self._handler(request)
        # Added, not replaced: a browser obeys both policies, so the page keeps its own.
        response.headers.extend(self._config.headers)
        return response

    def _drop_all(self) -> None:
        self._handshakes.drop_all()
        self._server.drop_all()

    async def _bind(self, address: str) -> asyncio.Server:
        host, port = split_address(address)
        try:
            return await asyncio.get_running_loop().create_server(self._protocol, host, port, backlog=128)
        except (socket.gaierror, UnicodeError) as error:
            raise ListenError(f"cannot listen on {address}: unknown host") from error
        except OSError as error:
            why = os.strerror(error.errno or errno.EADDRNOTAVAIL).lower()
            if error.errno == errno.EADDRINUSE:
                why += "; stop the latmond or other program that has it, or choose another port"
            raise ListenError(f"cannot listen on {address}: {why}") from error

    async def listen(self, address: str) -> None:
        """Move to this address. On a ListenError the old one still serves."""
        if address == self._address:
            return
        old = self._listening
        # 127.0.0.1:19743 and :19743 cannot both be bound, so then the old one has to go first.
        if clash := old and split_address(address)[1] == split_address(self._address)[1]:
            old.close()
        try:
            self._listening, self._address = await self._bind(address), address
        except ListenError:
            if clash:
                self._listening = await self._bind(self._address)
            raise
        if old:
            old.close()
            self._drop_all()

    def close(self) -> None:
        if self._listening:
            self._listening.close()
        self._drop_all()
