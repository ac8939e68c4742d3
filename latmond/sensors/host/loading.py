"""How large the files are that a process seems to be loading into memory."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from latmond.core.units import MIB
from latmond.sensors.files import list_folder, read_head

LARGE_BYTES = 16 * MIB
_MAX_FILES = 1024
_SHARD = re.compile(r"-\d+(-of-\d+\.\w+)$")
_MAPPING = re.compile(rb"^\S+ r(..). \S+ \S+ \d+ +(/.*)$", re.MULTILINE)


def opened_files(process: str) -> Iterator[str]:
    """Those that /proc/PID has open for reading only. A descriptor's link has the mode of its opening."""
    for descriptor in (list_folder(f"{process}/fd") or [])[:_MAX_FILES]:
        with suppress(OSError):
            if not os.lstat(link := f"{process}/fd/{descriptor}").st_mode & stat.S_IWUSR:
                yield os.readlink(link)


def mapped_files(process: str) -> list[str]:
    """Without programs and libraries."""
    try:
        mappings = _MAPPING.findall(read_head(f"{process}/maps", MIB))
    except OSError:
        return []
    code = {path for mode, path in mappings if b"x" in mode}
    # What is mapped from /dev is shared memory or a device's, and /usr/lib has the locales.
    paths = {path for _, path in mappings if not path.startswith((b"/dev/", b"/usr/lib/locale/"))} - code
    return sorted(map(os.fsdecode, paths))[:_MAX_FILES]


def named_files(arguments: Iterable[bytes]) -> list[str]:
    """The words of a command line that could be paths."""
    words = [os.fsdecode(word) for word in arguments][1:_MAX_FILES]
    return list(filter(None, (word.partition("=")[2] if word.startswith("-") else word for word in words)))


def _with_shards(path: str) -> list[str]:
    """All the files of a model, given its folder or one of them."""
    if os.path.isdir(path):
        return [f"{path}/{name}" for name in list_folder(path) or () if name.endswith(".safetensors")]
    folder, name = os.path.split(path)
    if not _SHARD.search(name):
        return [path]
    whole = _SHARD.sub(r"\1", name)
    return [f"{folder}/{each}" for each in list_folder(folder) or () if _SHARD.sub(r"\1", each) == whole]


def total_size(process: str, paths: Iterable[str]) -> int:
    """Of the large files among these, each counted once."""
    sizes = {}
    # A container's paths lead from its own root, which another user's process hides.
    root = f"{process}/root" if os.path.isdir(f"{process}/root") else ""
    for path in paths:
        for each in _with_shards(root + path if path.startswith("/") else f"{process}/cwd/{path}"):
            with suppress(OSError):
                found = os.stat(each)
                if stat.S_ISREG(found.st_mode) and found.st_size >= LARGE_BYTES:
                    sizes[found.st_dev, found.st_ino] = found.st_size
    return sum(sizes.values())
