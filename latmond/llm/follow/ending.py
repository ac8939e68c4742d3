"""Decides whether a server's process has crashed. It must be shown: a wrong guess is a false alarm."""

import os
from contextlib import suppress

import psutil

from latmond.llm.discovery import Server
from latmond.llm.follow.follower import Follower


class Ending:
    """Made while the process runs."""

    def __init__(self, process: Server, *, direct: bool) -> None:
        """`direct` is whether the followed log is the process's own output."""
        self._announces = direct and process.name == "llama-server"
        self._shell: psutil.Process | None = None
        with suppress(psutil.Error, OSError, SystemError):
            if psutil.Process(process.pid).terminal():
                self._shell = psutil.Process(os.getsid(process.pid))

    def crashed(self, follower: Follower, *, loaded: bool) -> bool:
        """`loaded` is whether a poll of this process showed a model."""
        if follower.reader.failed:
            return True
        # llama-server says that it stops, except while it first loads, or when its terminal is closed.
        ready = follower.has_served or (loaded and follower.parser.has_speeds)
        silent = self._announces and ready and not (follower.told_stop or follower.parser.stopped_cleanly)
        return silent and not follower.reader.error and not self._hung_up()

    def _hung_up(self) -> bool:
        try:
            return bool(self._shell) and not (
                self._shell and self._shell.is_running() and self._shell.terminal()
            )
        except psutil.Error:
            return True
