"""Says where a server's requests are read, or the one step that would let them be."""

import os
import re

from latmond.core.text import MESSAGE_LIMIT, clean
from latmond.llm.follow.follower import Follower
from latmond.llm.target import JOURNAL
from latmond.model.llm import ServerStatus
from latmond.model.requests import Source

_ROUTES = {
    "llama-swap": "its list of recent requests",
    "vLLM": "its counters",
    "Lemonade": "its statistics",
    "KoboldCpp": "its statistics",
    "oMLX": "its statistics",
}
_NAME_LOG = "Send its output to a file. If latmond does not find that, name it with `llm.log`."
_STEPS = {
    "llama-server": "Start it with `--log-file FILE`.",
    "Ollama": _NAME_LOG,
    "FastFlowLM": _NAME_LOG,
    "SGLang": "Start it with `--enable-metrics`.",
}
_NONE = dict.fromkeys(
    ("LM Studio", "mlx_lm.server"),
    'It tells no speeds. To time it with probes, name it in the settings with `mode = "active"`.',
)
_OFFER = "Run `sudo latmond service install --server-logs`, which lets the service read its log."


def _is_confined() -> bool:
    return os.environ.get("STATE_DIRECTORY", "").startswith("/var/lib/")


def _step(follower: Follower | None, status: ServerStatus | None, local: bool) -> str:
    kind, version = (status.kind, status.version) if status else ("", "")
    if not follower:
        if not local and kind in _STEPS:
            metrics = ", or start it with `--metrics`" if kind == "llama-server" else ""
            return f"Run latmond on its machine{metrics}."
        return _STEPS.get(kind, "")
    if not follower.reader.error:
        old = kind == "Ollama" and re.match(r"0\.[12]?[0-9]\.", version) and not follower.parser.has_speeds
        return "Only Ollama 0.30 and later log the speed of a request." if old else ""
    if _is_confined():
        return _OFFER
    if follower.log.startswith(JOURNAL):
        return "To read its journal, run `sudo usermod -aG systemd-journal $USER`, and log in again."
    return f"Let latmond read its log ({clean(follower.reader.error, MESSAGE_LIMIT)})."


def source_of(follower: Follower | None, status: ServerStatus | None, *, local: bool) -> Source:
    kind = status.kind if status else ""
    # These two tell their queue only where they give their counters too.
    counts = status and kind in ("llama-server", "SGLang") and status.waiting is not None
    routes = _ROUTES.get(kind) or ("its counters" if counts else "")
    if kind in _NONE or (kind == "SGLang" and not (follower and follower.gives_speeds)):
        return Source(routes, _NONE.get(kind) or ("" if routes else _STEPS[kind]))
    if follower and not follower.reader.error and (follower.gives_speeds or kind not in _ROUTES):
        unit = follower.log.removeprefix(JOURNAL)
        what = (
            unit if unit == follower.log else f"the journal of {'its process' if unit.isdecimal() else unit}"
        )
        return Source(clean(what, MESSAGE_LIMIT), _step(follower, status, local))
    return Source(routes, "" if kind in _ROUTES else _step(follower, status, local))
