"""Counts a GPU's resets and timed-out jobs by the crash dump that its driver leaves for 5 minutes.

The kernel makes no second dump in that time, so a burst counts once.
"""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path


class Resets:
    """The kernel's log tells the same, but only to root."""

    def __init__(self, sysfs: Path) -> None:
        self._dumps = sysfs / "class/devcoredump"
        self._latest: dict[Path, str] = {}
        self._counts = Counter[Path]()

    def count(self, device: Path) -> int | None:
        """None where the kernel keeps no such dumps."""
        with suppress(OSError):
            dump = os.readlink(device / "devcoredump")  # Its name holds a serial number.
            self._counts[device] += dump != self._latest.get(device)
            self._latest[device] = dump
        return self._counts[device] if device in self._latest or self._dumps.is_dir() else None
