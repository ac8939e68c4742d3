"""Says where a server's requests are read, or the one step that would let them be."""

import os
import re

from latmond.core.text import MESSAGE_LIMIT, clean
from latmond.llm.follow.follower import Follower
from latmond.llm.server import LlmServer
from latmond.llm.target import JOURNAL
from latmond.model.llm import ServerStatus
from latmond.model.requests import Source

_OFFER = "Run `sudo latmond service install --server-logs`, which lets the service read its log."


def _is_confined() -> bool:
    return os.environ.get("STATE_DIRECTORY", "").startswith("/var/lib/")


def _access(follower: Follower) -> str:
    if _is_confined():
        return _OFFER
    if follower.log.startswith(JOURNAL):
        return "To read its journal, run `sudo usermod -aG systemd-journal $USER`, and log in again."
    return f"Let latmond read its log ({clean(follower.reader.error, MESSAGE_LIMIT)})."


def source_of(follower: Follower | None, server: LlmServer | None, status: ServerStatus | None) -> Source:
    """A log comes before the routes. One that is named for a server that is not known yet is trusted."""
    routes = server.source if server and status else Source()
    telling = not (server and status) or server.kind.logs_requests
    if not follower or not (telling or follower.gives_speeds):
        return routes
    if follower.reader.error:
        return Source(routes.what, _access(follower))
    unit = follower.log.removeprefix(JOURNAL)
    what = unit if unit == follower.log else f"the journal of {'its process' if unit.isdecimal() else unit}"
    old = status and status.kind == "Ollama" and re.match(r"0\.[12]?[0-9]\.", status.version)
    step = (
        "Only Ollama 0.30 and later log the speed of a request." if old and not follower.gives_speeds else ""
    )
    return Source(clean(what, MESSAGE_LIMIT), step)
