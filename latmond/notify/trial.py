"""A test message, sent at once and past the outbox."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Sequence

from latmond.model.alerts import Alert, Severity
from latmond.notify.http import ping
from latmond.notify.message import Message
from latmond.notify.receiver import DeliveryError, Receiver
from latmond.notify.send import send


async def _error_of(sending: Awaitable[None]) -> str | None:
    try:
        await sending
    except DeliveryError as error:
        return str(error)
    return None


async def try_all(
    receivers: Sequence[Receiver], heartbeat: Receiver | None, page: str | None
) -> dict[str, str | None]:
    """By each one's name, why it failed, or None."""
    now = time.time()
    alert = Alert(
        "LatmondTest", Severity.WARNING, "test", now, "This is a test. Alerts will arrive like this."
    )
    message = Message.about(alert, socket.gethostname(), page, now)
    tries = {each.name: send(each.url, message, now) for each in receivers}
    if heartbeat:
        tries[heartbeat.name] = ping(heartbeat.url, now)
    return dict(zip(tries, await asyncio.gather(*map(_error_of, tries.values())), strict=True))
