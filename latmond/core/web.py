"""What the HTTP clients share: a login that stays out of messages, and replies of bounded size."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from urllib.parse import unquote

from latmond.core.errors import InputError

# A pasted password may hold / ? or #, which is plain as long as its start cannot be a port.
_LOGIN = re.compile(r"(\w+://|)(?:([^/?#]*|[^/?#:@\[]*:(?!\d+[/?#]|//)[^@]*)@)?(.*)", re.S)


def split_login(url: str) -> tuple[str, str | None]:
    """The URL that may be shown, and its `user:password` if it has one."""
    scheme, login, rest = _LOGIN.findall(url.strip())[0]
    if "@" in rest:  # A guess could send the password to another host.
        raise InputError(
            "the URL has an @ that may end a password or be part of the path; "
            "in either, write @ as %40, and in a password / ? # as %2F %3F %23"
        )
    user, _, password = login.partition(":")
    return scheme + rest, unquote(f"{user}:{password}") if login else None


async def capped(pieces: AsyncIterable[bytes], limit: int, too_large: Exception) -> AsyncIterator[bytes]:
    size = 0
    async for piece in pieces:
        if (size := size + len(piece)) > limit:
            raise too_large
        yield piece


async def joined(pieces: AsyncIterable[bytes]) -> bytes:
    body = bytearray()  # A list of a server's one-byte pieces would take many times the limit.
    async for piece in pieces:
        body += piece
    return bytes(body)
