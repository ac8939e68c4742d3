"""Picks out the few lines that matter, whatever a journal, a router or a terminal has put round them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from latmond.core.text import clean
from latmond.model.requests import Record

MAX_LINE = 8192
COUNT = r"(\d{1,9})\b"
NUMBER = r"(\d{1,12}(?:\.\d{1,12})?)"
_MAX_PREFIX = 240
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_QUOTED = re.compile(r"""["'{]""")
_PORT = re.compile(r"(?:^|\s)\[ ?(\d{4,5})\] ")
_UPTIME = re.compile(r"(?:^|\s)(\d{1,9})\.(\d\d\.\d{3})\.\d{3} ")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")


class Line(NamedTuple):
    prefix: str
    """All that comes before the server's message."""
    found: re.Match[str]
    read_at: float | None

    @property
    def port(self) -> str:
        """That of the router's child which wrote it, or empty."""
        found = _PORT.search(self.prefix) if "[" in self.prefix else None
        return found[1] if found else ""

    @property
    def uptime(self) -> float | None:
        found = _UPTIME.search(self.prefix)
        return 60 * int(found[1]) + float(found[2]) if found else None

    @property
    def date(self) -> datetime | None:
        if found := _DATE.search(self.prefix):
            with suppress(ValueError):
                return datetime.fromisoformat(found[0])
        return None

    @property
    def at(self) -> float | None:
        return unix_time(self.date) if self.read_at is None else self.read_at


Handler = Callable[[Line], Iterable[Record] | None]
Rule = tuple[str, str, Handler]
"""The words that mark a message, a pattern for what follows them, and what to do with it."""


def unix_time(date: datetime | None) -> float | None:
    return date.timestamp() if date and 1971 < date.year < 3000 else None


def model_name(path: str) -> str:
    return clean(re.split(r"[/\\]", path)[-1].removesuffix(".gguf"))


class Rules:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = [(mark, re.compile(rest), handler) for mark, rest, handler in rules]

    def match(self, text: str, at: float | None) -> tuple[Handler, Line] | None:
        """A substring test comes first, since it is far cheaper than a pattern."""
        text = text[:MAX_LINE]
        if "\x1b" in text:
            text = _COLOUR.sub("", text)
        for mark, rest, handler in self._rules:
            if mark in text:
                start = text.index(mark)
                # A verbose log quotes prompts, and a prompt can hold a pasted log.
                if start > _MAX_PREFIX or _QUOTED.search(text, 0, start):
                    continue
                if found := rest.match(text, start + len(mark)):
                    return handler, Line(text[:start], found, at)
        return None
