"""Files that only root can read, of which systemd gives the confined service a private copy."""

import hashlib
import os
from pathlib import Path

ABSENT = b"\n"
"""What the unit gives in place of a file that is gone, since systemd would otherwise not start it."""


def credential_name(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]


def readable(path: Path) -> Path:
    """The file itself, or systemd's copy if this process may not read the file."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and not os.access(path, os.R_OK):
        copy = Path(folder, credential_name(path))
        if os.access(copy, os.R_OK) and copy.read_bytes() != ABSENT:
            return copy
    return path
