"""Opens the database, and says in plain words why it cannot be used. A bad file is never touched."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean, describe

FILE_NAME = "latmond.db"
POLL_SECONDS = 2.0
"""How often the daemon polls the file for the owner's commands."""
APPLICATION_ID = 0x4C41544D  # "LATM"
_BUSY_SECONDS = 5.0

# Step N takes format N to N + 1, by SQL statements and functions. A released step is never edited.
_STEPS: tuple[tuple[str | Callable[[sqlite3.Connection], None], ...], ...] = (
    (
        "CREATE TABLE incidents (kind TEXT, subject TEXT, started REAL, record TEXT NOT NULL,"
        " PRIMARY KEY (kind, started, subject))",
        "CREATE TABLE baselines (conditions TEXT PRIMARY KEY, updated REAL, record TEXT NOT NULL)",
        "CREATE TABLE leaks (boot TEXT, record BLOB NOT NULL)",
        "CREATE TABLE heartbeat (record TEXT NOT NULL)",
        "CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT NOT NULL)",
        "CREATE TABLE pauses (holder TEXT PRIMARY KEY, until REAL, record TEXT NOT NULL)",
    ),
    (),  # The tables stay, and hold kinds of record that format 1 does not have.
)
FORMAT = len(_STEPS)


class StoreError(InputError):
    pass


class DamagedError(ValueError):
    pass


_DAMAGE = (DamagedError, UnicodeDecodeError)  # SQLite quotes a garbled table name in its message.


def _why(error: Exception) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if isinstance(error, _DAMAGE) or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return f"is damaged ({describe(error)}). It is left as it is; move it away to start afresh"
    if name == "SQLITE_FULL":
        return "cannot be written: the disk is full"
    if isinstance(error, PermissionError) or name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
        return (
            f"cannot be opened or changed by this user ({describe(error)}); try sudo, or another --state-dir"
        )
    return f"cannot be used: {describe(error)}"


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, *_DAMAGE) as error:
        raise StoreError(clean(f"{folder / FILE_NAME} {_why(error)}", MESSAGE_LIMIT)) from error


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def size_of(folder: Path) -> int | None:
    """None if there is no database."""
    with suppress(FileNotFoundError):
        return (folder / FILE_NAME).stat().st_size
    return None


def _format(db: sqlite3.Connection, path: Path) -> int:
    """0 for an empty database."""
    (owner,), (version,) = (db.execute(f"PRAGMA {n}").fetchone() for n in ("application_id", "user_version"))
    if not (owner == APPLICATION_ID and version > 0) and (owner or version or path.stat().st_size):
        raise DamagedError("it is not latmond's")
    if version > FORMAT:
        raise StoreError(
            f"{clean(str(path), MESSAGE_LIMIT)} has format {version}, from a newer latmond; this one reads"
            f" up to {FORMAT}. It is left as it is; upgrade latmond, or move the file away"
        )
    return int(version)


def _checked_format(db: sqlite3.Connection, path: Path) -> int:
    db.execute("BEGIN")  # One view of a file that another process may be creating.
    with db:
        version = _format(db, path)
        if (found := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise DamagedError(found)
    return version


def _open(path: Path) -> sqlite3.Connection:
    """Opens an existing file, for writing, since only then can SQLite roll back a killed daemon's write."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)


def _create(path: Path, mode: int = 0o644) -> None:
    """Raises FileExistsError."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
    if os.geteuid() == 0:  # Made under sudo, it must still be the service's.
        os.chown(path, path.parent.stat().st_uid, path.parent.stat().st_gid, follow_symlinks=False)


def keep_copy(folder: Path) -> Path:
    """Back up the database. Call it in a transaction that has not yet written anything.

    The copy is named after the file's last change, so a failure that repeats makes only one.
    """
    path = folder / FILE_NAME
    status = path.stat()
    copy = folder / f"{FILE_NAME}.{datetime.fromtimestamp(status.st_mtime, UTC):%Y%m%d-%H%M%S-%f}.bak"
    copy.unlink(missing_ok=True)
    _create(copy, status.st_mode & 0o666)
    with closing(_open(path)) as source, closing(_open(copy)) as target:
        source.backup(target)
    return copy


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for action in (each for step in _STEPS[version:] for each in step):
        if callable(action):
            action(db)
        else:
            db.execute(action)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """The database in today's format. An older or a missing one is migrated in memory, and not on disk."""
    path = folder / FILE_NAME
    with explained(folder), closing(sqlite3.connect(":memory:", isolation_level=None)) as memory:
        if size_of(folder):
            with closing(_open(path)) as db:
                if _checked_format(db, path) == FORMAT:
                    yield db
                    return
                db.backup(memory)
        _migrate(memory, memory.execute("PRAGMA user_version").fetchone()[0])
        yield memory


def connect(folder: Path, *, may_migrate: bool = True) -> sqlite3.Connection:
    """For writing: it makes the database, or copies and migrates it. Call it within `explained`.

    It keeps SQLite's rollback journal: unlike WAL, that lets a user who may not write read it.
    """
    path = folder / FILE_NAME
    with suppress(FileExistsError):
        _create(path)
    db = _open(path)
    try:
        db.execute("PRAGMA cache_size = -256")
        if _checked_format(db, path) < FORMAT:
            with transaction(db):
                version = _format(db, path)  # Another process may have been quicker.
                if 0 < version < FORMAT:
                    if not may_migrate:
                        raise StoreError(f"an older latmond is running on {folder}; restart it first")
                    keep_copy(folder)
                _migrate(db, version)
    except BaseException:
        db.close()
        raise
    return db
