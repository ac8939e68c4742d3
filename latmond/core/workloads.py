"""Tells kinds of work apart by the names of their processes."""

import fnmatch
import functools
import re
from collections.abc import Iterable

OWN_PROCESSES = ("latmond", "latmond_worker.py")


@functools.lru_cache(maxsize=32)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def matches(name: str, patterns: Iterable[str]) -> bool:
    patterns = tuple(patterns)
    return name in patterns or bool(_expression(patterns).match(name))
