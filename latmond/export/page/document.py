"""The status page: one document, drawn here from a snapshot. Its script only fetches it again."""

import base64
import hashlib
from importlib.resources import files

from latmond import __version__
from latmond.export.page import sections
from latmond.export.page.markup import serialise, tag
from latmond.export.page.verdict import headline, notes, verdict
from latmond.model.snapshot import Snapshot

SECTIONS = (
    verdict,
    notes,
    sections.servers,
    sections.canaries,
    sections.memory,
    sections.devices,
    sections.processes,
    sections.incidents,
)
"""In the order shown. Each takes the snapshot, and returns an element or None."""

_STYLE, _SCRIPT = (
    files("latmond.export.page").joinpath(f"page.{end}").read_text("utf-8") for end in ("css", "js")
)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


PAGE_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}


def page_of(snapshot: Snapshot) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{headline(snapshot)[1]} · latmond"),
        tag("link", rel="icon", href="data:,"),  # Or the browser asks a proxy's root for one.
        tag("noscript", tag("meta", http_equiv="refresh", content="5")),
        tag("style", _STYLE),
    )
    links = tag("nav", tag("a", "Metrics", href="metrics"), tag("a", "JSON", href="api/status"))
    body = tag(
        "body",
        tag("header", tag("b", "latmond"), tag("span.quiet", __version__), tag("span", id="live"), links),
        tag("div", tag("h1", "latmond is not answering"), tag("p"), id="silence", role="alert"),
        tag("main", *(draw(snapshot) for draw in SECTIONS), id="status"),
        tag("script", _SCRIPT),
    )
    return "<!doctype html>\n" + serialise(tag("html", head, body, lang="en"))
