"""`latmond doctor`: what this host offers, and the fix for what is missing."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    severity: Literal["problem", "note"]
    """A problem keeps something from working. A note is worth knowing."""
    cause: str
    fix: str
