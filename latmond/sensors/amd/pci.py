"""What any PCI function shows in sysfs. Nothing here wakes it."""

import os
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
