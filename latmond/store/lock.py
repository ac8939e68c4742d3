"""One daemon for each state directory. The lock is on the directory itself, so it needs no free space."""

import fcntl
import os
import time
from pathlib import Path

from latmond.core.errors import InputError

_TRIES, _PAUSE_SECONDS = 5, 0.05


def _try(folder: Path, mode: int) -> int | None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:  # NFS cannot lock a directory, and is no reason to go without a store.
        pass
    return descriptor


class InUseError(InputError):
    pass


def claim(folder: Path) -> int:
    """The lock lasts until the descriptor is closed. Raises InUseError or OSError."""
    folder.mkdir(parents=True, exist_ok=True)
    for _ in range(_TRIES):  # A command that calls `in_use` holds the lock for a moment.
        if (descriptor := _try(folder, fcntl.LOCK_EX)) is not None:
            return descriptor
        time.sleep(_PAUSE_SECONDS)
    raise InUseError(f"another latmond is running on {folder}; stop it, or pass another --state-dir")


def in_use(folder: Path) -> bool:
    try:
        descriptor = _try(folder, fcntl.LOCK_SH)
    except OSError:
        return False
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None
