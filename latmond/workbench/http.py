"""The one HTTP request that commands make: a GET with a deadline and a size limit."""

import asyncio
import ssl
from collections.abc import Mapping

import aiohttp

from latmond.core.web import capped, joined


class TooLargeError(Exception):
    """The reply passed its size limit."""


def get(
    url: str,
    login: str | None,
    seconds: float,
    size_limit: int,
    query: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> tuple[int, bytes]:
    """The status and the body. It follows no redirect, which could take the login to another host."""

    async def request() -> tuple[int, bytes]:
        headers = {"Authorization": aiohttp.encode_basic_auth(*login.split(":", 1))} if login else {}
        async with (
            asyncio.timeout(seconds),
            aiohttp.ClientSession(headers=headers) as session,
            session.get(url, params=query, allow_redirects=False, ssl=tls or True) as reply,
        ):
            return reply.status, await joined(capped(reply.content.iter_any(), size_limit, TooLargeError()))

    return asyncio.run(request())
