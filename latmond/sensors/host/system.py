"""Which boot of which operating system this is."""

import platform
import subprocess
import sys
from pathlib import Path

from latmond.core.text import clean
from latmond.sensors.files import read_optional


def sysctl(name: str) -> str | None:
    """The text of one of macOS's kernel variables."""
    try:
        done = subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, timeout=2, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return clean(done.stdout) or None


def boot_id(procfs: Path) -> str | None:
    """Identifies this boot. The time of boot could not, since it moves when the clock is set."""
    if sys.platform == "darwin":
        return sysctl("kern.bootsessionuuid")
    return read_optional(procfs / "sys/kernel/random/boot_id", clean) or None


def system_version() -> str:
    """The system's version, which stands for that of the GPU's and NPU's drivers too."""
    mac = platform.mac_ver()[0]
    return clean(f"macOS {mac}" if mac else f"{platform.system()} {platform.release()}")
