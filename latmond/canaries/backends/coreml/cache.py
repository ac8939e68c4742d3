"""Folders for compiled models, named by their content.

macOS keeps its own compiled copy for each path that it has loaded, so a path that changes fills the disk.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

UNUSED_SECONDS = 30 * 86400
_DRAFT = "draft"


def digest_of(path: Path) -> str:
    """Of a file, or of all that a folder holds but for hidden files, which the Finder writes."""
    digest = hashlib.sha256()
    for each in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
        if each.is_file():
            with each.open("rb") as file:
                digest.update(os.fsencode(each.relative_to(path)) + b"\0")
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _prune(keep: Path, slot: str) -> None:
    for other in keep.parent.iterdir():
        if other == keep or not other.is_dir():
            continue
        unused = time.time() - other.stat().st_mtime > UNUSED_SECONDS
        if unused or other.name.startswith((slot, _DRAFT)):
            # Renamed first, so that a kill cannot leave half of a model under its own name.
            shutil.rmtree(other.rename(other.with_name(f"{_DRAFT}-{time.time_ns()}")), ignore_errors=True)


def cached(cache_dir: str, model: str, content: str, fill: Callable[[Path], None] | None = None) -> Path:
    """The folder for this content of `model`, which replaces its earlier ones. `fill` runs if it is new."""
    root, slot = Path(cache_dir, "coreml"), _short(model)
    folder, draft = root / f"{slot}-{_short(content)}", root / _DRAFT
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other workers, and `doctor`, share the cache.
        _prune(folder, slot)
        if not folder.is_dir():
            draft.mkdir()
            try:
                if fill:
                    fill(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        os.utime(folder)
    return folder
