"""Control groups, v1 and v2: the limits that bind a process, and the sensor for the daemon's own."""

import functools
import math
import os
from collections.abc import Iterable
from typing import NamedTuple

from latmond.model.readings import Quantity, Sample, UnavailableError
from latmond.sensors.files import MAX_MEMORY_BYTES, parse_count, parse_counts, read_optional, read_required
from latmond.sensors.options import SensorOptions
from latmond.sensors.values import readings_of

_UNIFIED = ""


class Group(NamedTuple):
    folder: str
    v2: bool


class Membership(NamedTuple):
    """For each controller, a process's group and its visible ancestors, innermost first."""

    memory: tuple[Group, ...] = ()
    cpu: tuple[Group, ...] = ()


class MemoryLimit(NamedTuple):
    limit_bytes: int
    used_bytes: int | None

    @property
    def room_bytes(self) -> int | None:
        return None if self.used_bytes is None else max(self.limit_bytes - self.used_bytes, 0)


class CpuLimit(NamedTuple):
    cores: float
    throttled_seconds: float | None
    """Summed over CPUs, so it can grow faster than the clock."""
    throttled_period_seconds: float | None
    """The whole length of the periods in which the group was throttled at all."""


class _Mount(NamedTuple):
    folder: str
    hierarchy: str
    root: tuple[str, ...]
    """The group that is mounted there."""


def parse_cgroup_paths(data: bytes) -> dict[str, tuple[str, ...]]:
    """/proc/PID/cgroup: the parts of the path in each hierarchy, such as `cpu,cpuacct`, or "" for v2."""
    paths = {}
    for line in os.fsdecode(data).split("\n"):
        fields = line.split(":", 2)
        if len(fields) == 3 and fields[0].isdigit() and fields[2].startswith("/"):
            paths[fields[1]] = tuple(filter(None, fields[2].split("/")))
    if data and not paths:
        raise ValueError("expected lines like 0::/system.slice")
    return paths


def parse_cpu_max(data: bytes) -> tuple[int | None, int]:
    """The quota, None if there is none, and the period, in microseconds."""
    quota, period = data.split()
    return None if quota == b"max" else parse_count(quota), parse_count(period)


def read_memory_limit(group: Group) -> MemoryLimit | None:
    """None unless the group has a limit of its own. Version 1 writes "none" as a huge number."""
    folder, v2 = group
    limit = read_optional(f"{folder}/memory.{'max' if v2 else 'limit_in_bytes'}", parse_count)
    if limit is None or limit > MAX_MEMORY_BYTES:
        return None
    return MemoryLimit(limit, read_memory_used(group))


def read_memory_used(group: Group) -> int | None:
    folder, v2 = group
    usage = read_optional(f"{folder}/memory.{'current' if v2 else 'usage_in_bytes'}", parse_count)
    stat = read_optional(f"{folder}/memory.stat", lambda data: parse_counts(data, ["active_file"])) or {}
    prefix = "" if v2 else "total_"
    active, inactive = stat.get(f"{prefix}active_file"), stat.get(f"{prefix}inactive_file")
    if usage is None or usage > MAX_MEMORY_BYTES or inactive is None:
        return None
    # File cache fills any group up to its limit, and is given back before anything is killed.
    return max(usage - inactive - (active or 0), 0)


def read_cpu_limit(group: Group) -> CpuLimit | None:
    """None unless the group has a quota of its own."""
    folder, v2 = group
    if v2:
        quota, period = read_optional(f"{folder}/cpu.max", parse_cpu_max) or (None, None)
    else:
        quota = read_optional(f"{folder}/cpu.cfs_quota_us", parse_count)
        period = quota and read_optional(f"{folder}/cpu.cfs_period_us", parse_count)
    if not quota or not period:
        return None
    stat = read_optional(f"{folder}/cpu.stat", parse_counts) or {}
    key, per_second = ("throttled_usec", 1e6) if v2 else ("throttled_time", 1e9)
    return CpuLimit(
        quota / period,
        stat[key] / per_second if key in stat else None,
        stat["nr_throttled"] * period / 1e6 if "nr_throttled" in stat else None,
    )


def tightest(limits: Iterable[MemoryLimit | None]) -> MemoryLimit | None:
    """The limit with least room."""
    return min(filter(None, limits), key=lambda m: m.limit_bytes - (m.used_bytes or 0), default=None)


class Cgroups:
    """Finds the groups of a process below /sys/fs/cgroup. Call `refresh` first, and now and then."""

    def __init__(self, options: SensorOptions) -> None:
        self._procfs = options.procfs
        self._base = f"{options.sysfs}/fs/cgroup"
        self._mounts: dict[str, _Mount | None] = {}
        self._membership = functools.lru_cache(64)(self._parse_membership)  # Most processes share a few.

    def refresh(self) -> None:
        """Find the mounts."""
        own = read_optional(self._procfs / "self/cgroup", parse_cgroup_paths) or {}
        self._mounts = {controller: self._mount(controller, own) for controller in Membership._fields}
        self._membership.cache_clear()

    def membership(self, pid: int | str) -> Membership:
        """Raises OSError or ValueError if the process's file cannot be read."""
        return read_required(f"{self._procfs}/{pid}/cgroup", self._membership)

    def _parse_membership(self, data: bytes) -> Membership:
        paths = parse_cgroup_paths(data)
        return Membership(*(_lineage(self._mounts[controller], paths) for controller in Membership._fields))

    def _mount(self, controller: str, own: dict[str, tuple[str, ...]]) -> _Mount | None:
        hierarchy = next((name for name in own if controller in name.split(",")), _UNIFIED)
        names = ("/unified", "") if hierarchy == _UNIFIED else (f"/{controller}", f"/{hierarchy}")
        folder = next(filter(os.path.isdir, (self._base + name for name in names)), None)
        if folder is None:
            return None
        # A container is told its path from the host's root, but has only the end of that path mounted.
        path = own.get(hierarchy, ())
        hidden = next((n for n in range(len(path)) if os.path.isdir(os.path.join(folder, *path[n:]))), None)
        return _Mount(folder, hierarchy, () if ".." in path else path[:hidden])


def _lineage(mount: _Mount | None, paths: dict[str, tuple[str, ...]]) -> tuple[Group, ...]:
    if mount is None or (path := paths.get(mount.hierarchy)) is None:
        return ()
    # A group outside the container or the cgroup namespace is not bound by the limits seen inside.
    if ".." in path or path[: len(mount.root)] != mount.root:
        return ()
    path = path[len(mount.root) :]
    folders = ("/".join((mount.folder, *path[:depth])) for depth in range(len(path), -1, -1))
    return tuple(Group(folder, mount.hierarchy == _UNIFIED) for folder in folders)


class CgroupSensor:
    name = "cgroup"

    def __init__(self, options: SensorOptions) -> None:
        self._options = options
        self._cgroups = Cgroups(options)
        self._mounts_due = -math.inf

    def read(self, now: float) -> Sample:
        if now >= self._mounts_due:
            self._cgroups.refresh()
            self._mounts_due = now + 4 * self._options.scan_interval
        try:
            groups = self._cgroups.membership("self")
        except FileNotFoundError as error:
            raise UnavailableError(f"no {error.filename}: the kernel has no cgroups") from None
        if not any(groups):
            raise UnavailableError(f"latmond's cgroup is not visible in {self._options.sysfs}/fs/cgroup")
        memory = tightest(map(read_memory_limit, groups.memory))
        cpu = min(filter(None, map(read_cpu_limit, groups.cpu)), key=lambda limit: limit.cores, default=None)
        values = {
            Quantity.CGROUP_MEMORY_LIMIT: memory.limit_bytes if memory else None,
            Quantity.CGROUP_MEMORY_USED: memory.used_bytes if memory else None,
            Quantity.CGROUP_CPU_LIMIT: cpu.cores if cpu else None,
            Quantity.CGROUP_CPU_THROTTLED: cpu.throttled_seconds if cpu else None,
        }
        return Sample(readings_of(values))
