"""Where the reader of a message finds the status page."""

import socket
from urllib.parse import urlsplit

from latmond.core.address import is_loopback, join_address


def page_url(listening: str, external_url: str | None) -> str | None:
    """`listening` is the URL of the listening socket. None if only this machine can open the page."""
    if external_url:
        return external_url
    parts = urlsplit(listening)
    if not parts.hostname or not parts.port or is_loopback(parts.hostname):
        return None
    host = socket.gethostname() if parts.hostname in ("0.0.0.0", "::") else parts.hostname
    return f"{parts.scheme}://{join_address(host, parts.port)}/"
