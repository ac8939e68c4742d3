"""What each receiver has been told and is still to be told, and the file that keeps that across a restart."""

import os
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from latmond.model.alerts import RULES
from latmond.notify.message import Message

FILE_NAME = "outbox.json"
MAX_WAITING = 50


@dataclass
class Queue:
    """One receiver's. The engine saves its alerts apart from this, so after a kill either may be ahead."""

    waiting: list[Message] = field(default_factory=list)
    firing: dict[str, Message] = field(default_factory=dict)
    """By alert: those whose start was sent or is waiting, and whose end is neither."""
    closed: dict[str, float] = field(default_factory=dict)
    """By alert: the `since` of the latest one of which there is no more to tell."""
    error: str | None = None

    def add(self, message: Message, *, new: bool) -> None:
        """`new` is for an alert that has just begun, unlike one that was firing before."""
        name = message.alert
        has_end = name not in RULES or RULES[name].has_end
        is_closed = self.closed.get(name) == message.since and not (new and has_end)
        if name not in self.firing and not is_closed:
            start = replace(message, state="firing", ended=None)
            self.waiting.append(start)
            if replaced := self.firing.pop(message.replaces or "", None):
                self.closed[replaced.alert] = replaced.since
            if has_end:
                self.firing[name] = start
            else:
                self.closed[name] = message.since
        if message.state == "resolved" and name in self.firing:
            del self.firing[name]
            self.waiting.append(message)
            self.closed[name] = message.since

    def end_all_but(self, firing: Container[str], now: float) -> None:
        for start in [start for name, start in self.firing.items() if name not in firing]:
            self.add(replace(start, state="resolved", due=now), new=False)

    def trim(self) -> int:
        """Drops the oldest messages that are over the limit, and returns how many."""
        over = max(0, len(self.waiting) - MAX_WAITING)
        del self.waiting[:over]
        return over


@dataclass
class _File:
    version: Literal[1]
    receivers: dict[str, Queue]
    """By the digest of the URL."""


_FORMAT = TypeAdapter(_File)


def encode(queues: dict[str, Queue]) -> bytes:
    return _FORMAT.dump_json(_File(1, queues), exclude_none=True)


def read(folder: Path) -> dict[str, Queue]:
    """Raises OSError, or ValueError if the file is damaged or from a later release."""
    try:
        return _FORMAT.validate_json((folder / FILE_NAME).read_bytes()).receivers
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise ValueError(f"{FILE_NAME} is damaged, or is from a later latmond") from None


def set_aside(folder: Path) -> None:
    (folder / FILE_NAME).replace(folder / f"{FILE_NAME}.unreadable")


def write(folder: Path, data: bytes) -> None:
    """Whole or not at all. It blocks."""
    draft = folder / f"{FILE_NAME}.new"
    with open(draft, "wb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / FILE_NAME)
