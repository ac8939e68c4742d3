"""What the user can tell the sensors."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SensorOptions:
    procfs: Path = Path("/proc")
    sysfs: Path = Path("/sys")
    top: int = 10
    """How many process names to monitor by memory, and how many by CPU."""
    names: tuple[str, ...] = ()
    """Process names to monitor besides: exact, or shell-style patterns."""
    scan_interval: float = 15.0
    """Seconds between scans of all processes."""
