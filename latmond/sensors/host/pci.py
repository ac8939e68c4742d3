"""What any PCI function shows in sysfs. Nothing here wakes it."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from latmond.sensors.files import list_folder, read_optional

_AWAKE = {
    b"active": True,
    b"unsupported": True,
    b"suspended": False,
    b"suspending": False,
    b"resuming": False,
}


def is_awake(folder: Path) -> bool | None:
    return read_optional(folder / "power/runtime_status", lambda data: _AWAKE.get(data.strip()))


def bound_driver(folder: Path) -> str | None:
    try:
        return os.path.basename(os.readlink(folder / "driver"))
    except OSError:
        return None


def hwmon_folder(folder: Path) -> Path | None:
    names = [name for name in list_folder(folder / "hwmon") or () if name.startswith("hwmon")]
    return folder / "hwmon" / min(names) if names else None


class Resets:
    """Counts a GPU's resets by their crash dumps, since only root may read the kernel's log.

    A dump stays for 5 minutes and the kernel makes no second one in that time, so a burst counts once.
    """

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
