"""Finds and reads the settings file, and says what is wrong with it."""

import os
from pathlib import Path
from typing import Any

from latmond.core.errors import InputError
from latmond.core.files import parse_toml, read_text
from latmond.settings.model import user_folder

_SHARED = Path("/etc/latmond/latmond.toml")


def default_file() -> Path | None:
    if os.path.exists(own := user_folder("XDG_CONFIG_HOME", "~/.config") / _SHARED.name):
        return own
    try:
        _SHARED.stat()
    except PermissionError:
        # The service must not run without its settings, TLS among them: reading the file will say why.
        return _SHARED if os.environ.get("STATE_DIRECTORY") else None
    except OSError:
        return None
    return _SHARED


def read_toml(path: Path, origin: str) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        raise InputError(f"settings file {path} (from {origin}): {error}") from error
