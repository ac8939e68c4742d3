"""Basic authentication. bcrypt is slow on purpose, so it runs off the loop, and wrong guesses must queue."""

import asyncio
import base64
import hashlib
from collections.abc import Mapping

from aiohttp import web

MAX_WAITING = 8
_PENALTY_SECONDS = 0.25
_BCRYPT_BYTES = 72
_MAX_CACHED = 256


def _matches(password: bytes, digest: bytes) -> bool:
    import bcrypt

    return bcrypt.checkpw(password[:_BCRYPT_BYTES], digest)


class BasicAuth:
    def __init__(self) -> None:
        self._verified: dict[bytes, None] = {}
        self._lock = asyncio.Lock()
        self._waiting = 0

    async def refusal(self, header: str, users: Mapping[str, bytes]) -> web.Response | None:
        challenge = web.Response(
            status=401, text="Unauthorized.\n", headers={"WWW-Authenticate": 'Basic realm="latmond"'}
        )
        scheme, _, encoded = header.partition(" ")
        try:
            name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        except ValueError:
            return challenge
        if scheme.lower() != "basic" or not colon:
            return challenge
        digest = users.get(name.decode(errors="replace"))
        key = hashlib.sha256((digest or b"") + b":" + password).digest()
        if digest and key in self._verified:
            return None
        if self._waiting >= MAX_WAITING:
            return web.Response(status=429, text="Too many logins.\n", headers={"Retry-After": "2"})
        self._waiting += 1
        try:
            async with self._lock:
                # An unknown user costs as much as a known one, or the time would tell them apart.
                matches = await asyncio.to_thread(_matches, password, digest or next(iter(users.values())))
                if matches and digest:
                    self._verified = dict.fromkeys([*self._verified, key][-_MAX_CACHED:])
                    return None
                await asyncio.sleep(_PENALTY_SECONDS)
                return challenge
        finally:
            self._waiting -= 1
