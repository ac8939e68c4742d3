"""Sends all output to a file of bounded size, for a service manager that has no journal."""

import os
from contextlib import suppress
from pathlib import Path

from latmond.core.errors import InputError
from latmond.core.units import MIB

SIZE_LIMIT = 5 * MIB

_path: Path | None = None


def _open(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o644)
    for target in (1, 2):
        os.dup2(descriptor, target)
    os.close(descriptor)


def redirect(path: Path) -> None:
    global _path
    try:
        _open(path)
    except OSError as error:
        raise InputError(f"--log.file {path}: {error.strerror}") from error
    _path = path.resolve()  # What is renamed must be the file, and never a link such as /dev/stdout.
    rotate()  # A daemon that fails at each start must not fill the disk either.


def rotate() -> None:
    """Keeps one older file."""
    if not _path:
        return
    with suppress(OSError):
        status = os.fstat(2)
        if status.st_size >= SIZE_LIMIT or not status.st_nlink:
            with suppress(FileNotFoundError):
                _path.replace(f"{_path}.1")
            _open(_path)
