"""Names the requests in a log that several models share, and that can also hold replies, as LM Studio's."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from latmond.llm.follow.follower import MAX_RECORDS
from latmond.llm.logs.lines import model_name
from latmond.model.llm import ServerStatus
from latmond.model.requests import Record, Request, Software


class UnnamedRequests:
    """A request is a model's if the polls before and after list only that one. No logged text is kept."""

    def __init__(self) -> None:
        self._held: deque[Request] = deque(maxlen=MAX_RECORDS)
        self._only = ""

    def hold(self, records: Iterable[Record]) -> None:
        self._held.extend(each for each in records if isinstance(each, Request))

    def on_polled(self, status: ServerStatus) -> tuple[Record, ...]:
        names = [model_name(each.name) for each in status.models if each.chats]
        before, self._only = self._only, names[0] if len(names) == 1 else ""
        name = before if before == self._only else ""
        named = tuple(
            replace(each, model=name, software=Software(), any_model=not name) for each in self._held
        )
        self._held.clear()
        return named
