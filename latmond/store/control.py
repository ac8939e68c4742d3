"""The commands' side of the store, which works whether or not a daemon is running."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from latmond.core.records import BaselineRecord, Incident, Pause, Request
from latmond.store.database import FILE_NAME, StoreError, connect, explained, transaction
from latmond.store.lock import in_use
from latmond.store.tables import Tables
from latmond.store.thread import POLL_SECONDS

SYSTEM_FOLDER = Path("/var/lib/latmond")
_LEASE_SECONDS = 60.0


def folder_in_force(default: Path) -> Path:
    """Where nobody has named a directory: the system service's, unless this user runs a daemon."""
    own = os.environ.get("XDG_STATE_HOME") or os.environ.get("STATE_DIRECTORY") or in_use(default)
    return SYSTEM_FOLDER if not own and os.path.lexists(SYSTEM_FOLDER) else default


@contextmanager
def _opened(folder: Path) -> Iterator[Tables]:
    with explained(folder), closing(connect(folder)) as db:
        yield Tables(db)


def _exists(folder: Path) -> bool:
    with explained(folder), suppress(FileNotFoundError):
        return (folder / FILE_NAME).stat().st_size > 0
    return False


def incidents(folder: Path) -> list[Incident]:
    """Newest first. Those of a daemon that was killed end when it was last seen."""
    if not _exists(folder):
        return []
    with _opened(folder) as tables:
        found, heartbeat = tables.incidents(), tables.heartbeat()
    if in_use(folder) or not heartbeat:
        return found
    return [replace(i, ended=i.ended or max(i.started, heartbeat.timestamp)) for i in found]


def baselines(folder: Path) -> list[BaselineRecord]:
    if not _exists(folder):
        return []
    with _opened(folder) as tables:
        return tables.baselines()


def carry_out(folder: Path, request: Request) -> None:
    with _opened(folder) as tables, transaction(tables.db):
        tables.carry_out(request)


def set_pause(folder: Path, seconds: float, reason: str, holder: str = "owner") -> Pause:
    """Zero seconds ends the holder's pause."""
    now = time.time()
    pause = Pause(holder, now + seconds, reason)
    with _opened(folder) as tables, transaction(tables.db):
        tables.put_pause(pause, now)
    return pause


@contextmanager
def paused(folder: Path, reason: str) -> Iterator[bool]:
    """Rest a running daemon's canaries, on a lease that lapses if this process is killed.

    Gives whether there is such a daemon. Raises StoreError if it cannot be told.
    """
    if not in_use(folder):
        yield False
        return
    holder, done = f"process {os.getpid()}", threading.Event()

    def renew() -> None:
        while not done.wait(_LEASE_SECONDS / 3):
            with suppress(StoreError):
                set_pause(folder, _LEASE_SECONDS, reason, holder)

    set_pause(folder, _LEASE_SECONDS, reason, holder)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        time.sleep(1.1 * POLL_SECONDS)
        yield True
    finally:
        done.set()
        renewer.join()
        with suppress(StoreError):
            set_pause(folder, 0, reason, holder)
