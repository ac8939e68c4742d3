"""The commands' side of the store, which works whether or not a daemon is running."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from latmond.model.records import BaselineCommand, BaselineRecord, Incident, Pause
from latmond.store.database import (
    FILE_NAME,
    POLL_SECONDS,
    StoreError,
    connect,
    explained,
    reading,
    size_of,
    transaction,
)
from latmond.store.lock import in_use
from latmond.store.tables import Tables

SYSTEM_FOLDER = Path("/var/lib/latmond")
OWNER = "owner"
_LEASE_SECONDS = 60.0

Warn = Callable[[str], None]
_warn: Warn = logging.getLogger(__name__).warning


def folder_in_force(default: Path) -> Path:
    """The state directory when none is named: the system service's, unless this user runs a daemon."""
    own = os.environ.get("XDG_STATE_HOME") or os.environ.get("STATE_DIRECTORY") or in_use(default)
    return SYSTEM_FOLDER if not own and os.path.lexists(SYSTEM_FOLDER) else default


def require_state(folder: Path) -> None:
    """Refuses what is likely a mistyped path. An empty directory passes, since it may await its daemon."""
    with explained(folder):
        if not folder.exists():
            raise StoreError(f"there is no state in {folder}, which does not exist; check --state-dir")
        if size_of(folder) is None and not in_use(folder) and any(folder.iterdir()):
            raise StoreError(f"there is no state in {folder}, which has no {FILE_NAME}; check --state-dir")


@contextmanager
def _reading(folder: Path, warn: Warn) -> Iterator[Tables]:
    with reading(folder) as db:
        if size_of(folder) == 0:
            warn(f"{folder / FILE_NAME} is empty: it was cut short, or nothing could be written to it")
        yield (tables := Tables(db, folder))
    if tables.unreadable:
        warn(tables.unreadable_report())


@contextmanager
def _writing(folder: Path, warn: Warn, *changed: str) -> Iterator[Tables]:
    with explained(folder), closing(connect(folder, may_migrate=not in_use(folder))) as db, transaction(db):
        tables = Tables(db, folder)
        if report := tables.set_aside(changed):
            warn(report)
        yield tables


def incidents(folder: Path, warn: Warn = _warn) -> list[Incident]:
    """Newest first. Those of a daemon that was killed end when it was last seen."""
    with _reading(folder, warn) as tables:
        found, heartbeat = list(tables.incidents()), tables.heartbeat()
    if in_use(folder):
        return found
    last_seen = heartbeat.timestamp if heartbeat else 0
    return [replace(i, ended=i.ended or max(i.started, last_seen)) for i in found]


def baselines(folder: Path, warn: Warn = _warn) -> list[BaselineRecord]:
    with _reading(folder, warn) as tables:
        return tables.baselines()


def pauses(folder: Path, warn: Warn = _warn) -> list[Pause]:
    """The pauses that have not yet ended."""
    with _reading(folder, warn) as tables:
        return [pause for pause in tables.pauses() if pause.until > time.time()]


def apply_command(folder: Path, command: BaselineCommand, warn: Warn = _warn) -> None:
    with _writing(folder, warn, "baselines", "requests") as tables:
        tables.apply_command(command)


def set_pause(folder: Path, seconds: float, reason: str, holder: str = OWNER, warn: Warn = _warn) -> Pause:
    """Zero seconds ends the holder's pause."""
    now = time.time()
    pause = Pause(holder, now + seconds, reason)
    with _writing(folder, warn, "pauses") as tables:
        tables.put_pause(pause, now)
    return pause


@contextmanager
def paused(folder: Path, reason: str) -> Iterator[bool]:
    """Pause a running daemon's canaries, on a lease that lapses if this process is killed.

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
