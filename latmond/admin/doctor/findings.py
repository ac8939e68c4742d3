"""What `doctor` says about something that is missing or wrong."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    severity: Literal["problem", "note"]
    """A problem keeps something from working. A note is worth knowing."""
    cause: str
    fix: str
