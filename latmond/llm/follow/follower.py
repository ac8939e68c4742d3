"""Turns a followed log into records."""

from typing import NamedTuple

from latmond.llm.follow.file import FileLog
from latmond.llm.follow.journal import JournalLog
from latmond.llm.follow.manifests import owners_name
from latmond.llm.logs import LogParser
from latmond.llm.target import JOURNAL
from latmond.model.requests import Record, Request

MAX_RECORDS = 1000
"""Of the backlog, and of the new ones at one look. The newest are kept."""


class Batch(NamedTuple):
    backlog: tuple[Record, ...] = ()
    new: tuple[Record, ...] = ()


class Follower:
    """It does no I/O until it is read."""

    def __init__(self, log: str) -> None:
        self.log, self.parser = log, LogParser(owners_name)
        self.reader = JournalLog(log.removeprefix(JOURNAL)) if log.startswith(JOURNAL) else FileLog(log)
        self.is_open = False
        self.has_served = self.told_stop = False
        """What the log has shown of the process that writes it now."""

    @property
    def gives_speeds(self) -> bool:
        return self.parser.has_speeds and not self.reader.error

    def read(self, now: float) -> Batch:
        backlog: list[Record] = []
        new: list[Record] = []
        self.is_open = True
        for text, at in self.reader.read(now):
            stopped = self.parser.stopped_cleanly
            (backlog if at is None else new).extend(self.parser.feed(text, at))
            self.told_stop |= at is not None and self.parser.stopped_cleanly and not stopped
        self.has_served |= any(isinstance(each, Request) for each in new)
        return Batch(tuple(backlog[-MAX_RECORDS:]), tuple(new[-MAX_RECORDS:]))

    def forget_process(self) -> None:
        self.has_served = self.told_stop = self.reader.failed = False

    def close(self) -> None:
        """A later read goes on from the same place."""
        self.is_open = False
        self.reader.close()
