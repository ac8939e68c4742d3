"""A real cgroup of a test's own. It is made below the test's group, so every outer limit still binds it."""

import os
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from latmond.sensors.host.cgroup import Cgroups
from latmond.sensors.options import SensorOptions
from tests.support.daemon import eventually
from tests.support.needs import denied

_PERIOD = 100_000


def _remove(folder):
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()


@contextmanager
def cgroup(*, cores=None, memory=None):
    """Gives the start of a command line that runs the rest in the group. End those processes inside it.

    They must stop short of a memory limit. To test a kill, write its count into a synthetic procfs.
    """
    groups = Cgroups(SensorOptions())
    groups.refresh()
    lineage = groups.membership("self").cpu if cores else groups.membership("self").memory
    if not lineage:
        denied("needs to see its own cgroup")
    folder = Path(lineage[0].folder, f"latmond-test-{os.getpid()}")
    if cores:
        quota = round(cores * _PERIOD)
        limit = ("cpu.max", f"{quota} {_PERIOD}") if lineage[0].v2 else ("cpu.cfs_quota_us", quota)
    else:
        limit = ("memory.max" if lineage[0].v2 else "memory.limit_in_bytes", memory)
    with ExitStack() as stack:
        try:
            folder.mkdir()
            stack.callback(eventually, lambda: _remove(folder), f"{folder} to empty")
            (folder / limit[0]).write_text(str(limit[1]))
            swap = folder / ("memory.swap.max" if lineage[0].v2 else "memory.swappiness")
            if memory and (swap.exists() or psutil.swap_memory().total):  # Or swap would count as room.
                swap.write_text("0")
        except OSError as error:
            denied(f"needs a cgroup with {limit[0]} that this user may write: {error}")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]
