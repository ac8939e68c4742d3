"""The link to the child that answers for the host, which several sensors share."""

import threading
from contextlib import suppress
from typing import Any

from latmond.children.supervisor import Message
from latmond.model.readings import UnavailableError
from latmond.sensors.helper import Link

SYSTEM = "latmond.sensors.apple.system_child"


class SharedLink:
    """One child for the threads of several sensors, since each child costs about 12 MiB."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()

    def ask(self, request: Message) -> Message:
        with self._lock:
            return self._link.ask(request)

    def close(self) -> None:
        with self._lock:
            self._link.close()


class SystemReader:
    """The base of the sensors that ask `system_child` for values."""

    def __init__(self, system: Link) -> None:
        self._system = system

    def require(self, source: str) -> Any:
        return self._system.ask({"read": source})["value"]

    def optional(self, source: str) -> Any:
        """None if it fails."""
        with suppress(OSError, UnavailableError):
            return self.require(source)
        return None

    def close(self) -> None:
        self._system.close()
