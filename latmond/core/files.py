"""Small text files that people write: settings, keys and the like, however an editor saved them."""

import os
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from latmond.core.credentials import readable
from latmond.core.decoding import decode_text
from latmond.core.errors import InputError
from latmond.core.units import MIB

SIZE_LIMIT = MIB
_TOML_TEXT = "|".join(
    (
        r"#.*",
        r'"""(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\\?\Z)',
        r"'''[\s\S]*?(?:'{3,5}|\Z)",
        r'"(?:\\.|[^"\\\n])*"?',
        r"'[^'\n]*'?",
    )
)


def read_text(path: Path) -> str:
    """Raises ValueError, whose message does not name the file."""
    path = readable(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a FIFO would hang a reload.
            raise ValueError("not a regular file")
        with path.open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        if isinstance(error, PermissionError) and os.environ.get("STATE_DIRECTORY"):
            raise ValueError(
                f"{error.strerror}; run `sudo latmond service install` to give the service this file"
            ) from error
        raise ValueError(error.strerror) from error
    if len(data) > SIZE_LIMIT:
        raise ValueError("larger than 1 MiB")
    return decode_text(data).replace("\r\n", "\n").replace("\r", "\n")


def with_plain_spaces(text: str, kept: str) -> str:
    """Text copied from a web page is laid out with no-break spaces. Those within a match of `kept` stay."""
    return re.sub(f"({kept})|\xa0", lambda found: found[1] or " ", text)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, whose message quotes no value, since one may be a secret."""
    try:
        return tomllib.loads(with_plain_spaces(text, _TOML_TEXT))
    except RecursionError:
        raise ValueError("not valid TOML: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'not valid TOML: {error}. Text and units take straight quotes, as in interval = "5s"'
        ) from None


def read_secret(path: Path, origin: str) -> str:
    try:
        lines = [line for line in read_text(path).split("\n") if line.strip()]
    except ValueError as error:
        raise InputError(f"{origin} {path}: {error}") from error
    if len(lines) != 1 or not lines[0].replace("\xa0", " ").isprintable():
        raise InputError(f"{origin} {path}: expected one line that holds the secret")
    return lines[0]
