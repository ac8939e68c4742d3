"""Adds a receiver to the service's settings, with its URL in a file that no one else can read."""

import os
import re
from pathlib import Path

from latmond.admin.service.host import write
from latmond.core.errors import InputError
from latmond.core.files import parse_toml, read_text
from latmond.notify.receiver import checked_url
from latmond.settings.load import load
from latmond.settings.notify import split_urls

_FILE_NAME = "notify.urls"
_SETTING = f'url_file = "{_FILE_NAME}"'


def _with_setting(settings_file: Path) -> str:
    text = read_text(settings_file) if settings_file.exists() else ""
    text, found = re.subn(r"(?m)^[ \t]*\[notify\].*$", rf"\g<0>\n{_SETTING}", text, count=1)
    text = text if found else f"{text.rstrip()}\n\n[notify]\n{_SETTING}\n".lstrip()
    try:
        parse_toml(text)
    except ValueError:
        raise InputError(f"add {_SETTING} to the notify section of {settings_file}, and try again") from None
    return text


def add_receiver(url: str, settings_file: Path, owner: int | None) -> Path:
    """Returns the file that holds the URL. It is given to `owner`, or else stays this user's."""
    named = load(settings_file, environ={}).settings.notify.url_file if settings_file.exists() else None
    file = named or settings_file.with_name(_FILE_NAME)
    try:
        lines = read_text(file).splitlines() if file.exists() else []
        lines += [] if checked_url(url) in lines else [url]
        split_urls([line for line in lines if line.strip() and not line.lstrip().startswith("#")])
    except ValueError as error:
        raise InputError(f"cannot add the URL to {file}: {error}") from None
    text = None if named else _with_setting(settings_file)
    if not settings_file.exists():
        write(settings_file, "")
    draft = file.with_name(f".{file.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
        os.fchown(out.fileno(), -1 if owner is None else owner, -1)
        out.write("\n".join([*lines, ""]))
    draft.replace(file)
    if text:
        settings_file.write_text(text)  # In place, so that it keeps its owner and its mode.
    return file
