"""Which boot of which operating system this is."""

import platform
import subprocess
import sys
from pathlib import Path

from latmond.core.text import clean
from latmond.sensors.files import read_optional


def boot_id(procfs: Path) -> str | None:
    """Not the time of boot, which moves when the clock is set."""
    if sys.platform != "darwin":
        return read_optional(procfs / "sys/kernel/random/boot_id", clean) or None
    try:
        command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
        return clean(subprocess.run(command, capture_output=True, timeout=2, check=True).stdout) or None
    except (OSError, subprocess.SubprocessError):
        return None


def system_version() -> str:
    """The GPU's and NPU's drivers come with it."""
    mac = platform.mac_ver()[0]
    return clean(f"macOS {mac}" if mac else f"{platform.system()} {platform.release()}")
