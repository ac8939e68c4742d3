"""The webhook, ntfy and the heartbeat. The daemon sends these itself, as a child needs free memory."""

import asyncio
import contextlib
import email.utils
import hashlib
import os
import socket
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp

from latmond import __version__
from latmond.notify.message import Message
from latmond.notify.receiver import DeliveryError, ntfy_topic

TIMEOUT_SECONDS = 15.0
MAX_RETRY_AFTER_SECONDS = 3600.0
_BAD_MESSAGE = (400, 413, 415, 422)
_NTFY_PRIORITY = {"info": 2, "warning": 3, "critical": 5}


def _retry_after(header: str, now: float) -> float:
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        is_number = header.replace(".", "", 1).isdigit()
        seconds = float(header) if is_number else email.utils.parsedate_to_datetime(header).timestamp() - now
    return min(max(seconds, 0.0), MAX_RETRY_AFTER_SECONDS)


def refusal(status: int, retry_after: str, now: float) -> DeliveryError:
    """The reply's own words are left out, since they may quote the token."""
    why = f"it answered with HTTP {status}"
    with contextlib.suppress(ValueError):
        why += f" ({HTTPStatus(status).phrase})"
    if 300 <= status < 400:
        why += "; latmond follows no redirect, so give the final URL"
    elif status in (401, 403, 404):
        why += "; check the URL and its token"
    elif status in _BAD_MESSAGE:
        why += "; check the URL, and give a chat service its own scheme, such as discord://"
    return DeliveryError(why, _retry_after(retry_after.strip(), now), final=status in _BAD_MESSAGE)


def _why(error: Exception) -> str:
    """aiohttp's own messages quote the URL."""
    match error:
        case TimeoutError():
            return f"it gave no answer within {TIMEOUT_SECONDS:g} s"
        case aiohttp.ClientConnectorCertificateError():
            return "its certificate is not trusted, has expired or is for another name"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
            return "its host name cannot be found"
        case aiohttp.ClientConnectorError(errno=int(number)):
            return f"it cannot be reached ({os.strerror(number)})"
        case aiohttp.ClientConnectorError():
            return "it cannot be reached"
        case ValueError():
            return "the URL is not valid"
    return f"it broke off, or does not speak HTTP ({type(error).__name__})"


async def _request(url: str, body: object, headers: Mapping[str, str], now: float) -> None:
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            aiohttp.ClientSession(headers={"User-Agent": f"latmond/{__version__}"}) as session,
            session.request(
                "POST" if body else "GET", url, json=body, headers=headers, allow_redirects=False
            ) as reply,
        ):
            if not 200 <= reply.status < 300:
                raise refusal(reply.status, reply.headers.get("Retry-After", ""), now)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise DeliveryError(_why(error)) from None


async def post_webhook(url: str, message: Message, now: float) -> None:
    key = hashlib.sha256(repr((message.host, message.alert, message.state, message.due)).encode())
    await _request(url, message.json(), {"Idempotency-Key": key.hexdigest()[:32]}, now)


async def post_ntfy(url: str, message: Message, now: float) -> None:
    """As JSON, so that no name goes into a header."""
    target, firing = ntfy_topic(url), message.state == "firing"
    body = {
        "topic": target.topic,
        "title": message.title,
        "message": message.text(now),
        "priority": _NTFY_PRIORITY.get(message.severity, 3) if firing else 2,
        **({"click": message.link} if message.link else {}),
    }
    await _request(target.server, body, target.headers, now)


async def ping(url: str, now: float) -> None:
    await _request(url, None, {}, now)
