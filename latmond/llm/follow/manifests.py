"""Ollama's log names a model's file by its digest. Its manifests tell what the owner calls that model."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from latmond.core.units import KIB
from latmond.llm.logs.lines import model_name

_MAX_MANIFESTS = 1000
_MAX_BYTES = 64 * KIB


def owners_name(blob: str) -> str:
    """Such as `qwen3:8b`, and the shortest if several models share the file. Empty if it cannot be read."""
    if not (found := re.fullmatch(r"(/.*)/blobs/sha256-([0-9a-f]{64})", blob)):
        return ""
    names = []
    with suppress(OSError, ValueError):
        for path in islice(Path(found[1], "manifests").glob("*/*/*/*"), _MAX_MANIFESTS):
            if (
                path.is_file()
                and path.stat().st_size <= _MAX_BYTES
                and found[2].encode() in path.read_bytes()
            ):
                names.append(model_name(f"{path.parent.name}:{path.name}"))
    return min(sorted(names), key=len, default="")
