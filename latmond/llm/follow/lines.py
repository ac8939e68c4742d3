"""Cuts a stream of bytes into lines, and the limits on what is read of any log."""

from typing import NamedTuple

from latmond.core.units import KIB, MIB

MAX_LINE_BYTES = 8 * KIB
"""A longer line is dropped. It holds a prompt or a template, never a timing."""
MAX_READ_BYTES = MIB
"""At one look, and for the backlog."""


class Line(NamedTuple):
    text: str
    at: float | None
    """Unix seconds. None for a line from before latmond began to follow the log."""


class Splitter:
    def __init__(self, *, mid_line: bool = False) -> None:
        self._rest, self._dropping = b"", mid_line

    def feed(self, data: bytes) -> list[str]:
        """The lines that are now whole. A file that was truncated under its writer starts with zeros."""
        *lines, self._rest = (self._rest + data.replace(b"\0", b"")).split(b"\n")
        if self._dropping and lines:
            lines, self._dropping = lines[1:], False
        if len(self._rest) > MAX_LINE_BYTES:
            self._rest, self._dropping = b"", True
        return [line.decode(errors="replace") for line in lines if len(line) <= MAX_LINE_BYTES]
