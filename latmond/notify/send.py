"""Sends one message, by the way that its URL's scheme calls for."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from latmond.core.text import clean
from latmond.notify.http import post_ntfy, post_webhook, refusal
from latmond.notify.message import Message
from latmond.notify.receiver import NTFY, WEBHOOK, DeliveryError, scheme_of

APPRISE_SECONDS = 90.0
"""Its child has to start on a host that may be saturated."""
_EXIT_SECONDS = 2.0
_CHILD = Path(__file__).with_name("apprise_child.py")
_TYPES = {"info": "info", "warning": "warning", "critical": "failure"}


def redacted(text: str, url: str) -> str:
    """Any word after the scheme may be a token."""
    rest = url.partition("://")[2]
    words = sorted(set(re.findall(r"[^\W_]+", f"{rest} {unquote(rest)}")), key=len, reverse=True)
    patterns = [word if len(word) > 3 else rf"\b{word}\b" for word in words]
    hidden = re.sub("|".join(patterns), "…", text, flags=re.I) if words else text
    return clean(re.sub(r"…(?:[.:/-]?…)+", "…", hidden), 200).rstrip(".")


async def _ask_child(request: dict[str, str]) -> dict[str, Any]:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _CHILD),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(json.dumps(request).encode() + b"\n")
        async with asyncio.timeout(APPRISE_SECONDS):
            return dict(json.loads(await child.stdout.readline()))
    finally:
        child.stdin.close()  # That ends it, unless it is stuck.
        try:
            await asyncio.wait_for(child.wait(), _EXIT_SECONDS)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                child.kill()


async def _through_apprise(url: str, message: Message, now: float) -> None:
    kind = _TYPES.get(message.severity, "warning") if message.state == "firing" else "success"
    try:
        outcome = await _ask_child(
            {"url": url, "title": message.title, "body": message.text(now), "type": kind}
        )
    except TimeoutError:
        raise DeliveryError(f"Apprise did not finish within {APPRISE_SECONDS:g} s") from None
    except OSError as error:
        raise DeliveryError(f"Apprise cannot start ({error.strerror})") from None
    except ValueError:
        raise DeliveryError("Apprise's process ended without an answer") from None
    if outcome.get("sent"):
        return
    if outcome.get("unknown"):
        raise DeliveryError("Apprise does not know this scheme, lacks a package for it, or refuses the URL")
    if outcome.get("status", 0) >= 300:
        raise refusal(outcome["status"], outcome["retry_after"], now)
    raise DeliveryError(f"Apprise failed: {redacted(outcome.get('said', 'it gave no reason'), url)}")


async def send(url: str, message: Message, now: float) -> None:
    """Raises DeliveryError."""
    scheme = scheme_of(url)
    way = post_webhook if scheme in WEBHOOK else post_ntfy if scheme in NTFY else _through_apprise
    await way(url, message, now)
