"""The processes that have ROCm open. Its work bypasses the kernel's scheduler, so fdinfo shows no time."""

from pathlib import Path

from latmond.sensors.files import list_folder
from latmond.sensors.processes.table import ProcfsTable

ROCM = "ROCm"
ROCM_FOLDER = "class/kfd/kfd/proc"


def rocm_pids(sysfs: Path) -> set[int] | None:
    """They are the host's PIDs, even in a container. None without the driver."""
    names = list_folder(f"{sysfs}/{ROCM_FOLDER}")
    return None if names is None else {int(name) for name in names if name.isdecimal()}


def rocm_users(sysfs: Path, table: ProcfsTable) -> dict[int, str]:
    """Empty in another PID namespace, where the same numbers are other processes."""
    pids = rocm_pids(sysfs)
    return dict.fromkeys(pids, ROCM) if pids and table.has_host_pids() else {}
