"""Finds a URL to notify that is kept where every user can read it."""

import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from latmond.settings.load import Loaded


def _open_to_all(file: Path) -> bool:
    try:
        return bool(file.stat().st_mode & stat.S_IROTH) and all(
            folder.stat().st_mode & stat.S_IXOTH for folder in file.resolve().parents
        )
    except OSError:
        return False


def exposed_urls(loaded: Loaded) -> Iterator[tuple[str, str]]:
    """For each such file, what is wrong and its fix."""
    notify, files = loaded.settings.notify, loaded.settings.notify.files
    given = {"notify.url": notify.url, "notify.heartbeat_url": notify.heartbeat_url}
    if loaded.file and any(url and loaded.origin(key) == str(loaded.file) for key, url in given.items()):
        files.append(loaded.file)
    for file in filter(_open_to_all, files):
        yield (
            f"Every user can read {file}, and a URL to notify holds a token.",
            f"To close it: chmod 600 {shlex.quote(str(file))}",
        )
