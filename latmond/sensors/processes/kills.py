"""Which followed process the kernel killed for lack of memory. Its log would tell, but only to root."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from latmond.sensors.files import parse_counts, read_optional
from latmond.sensors.host.cgroup import Group

_EXIT_SECONDS = 15
"""A kill is counted when it is ordered, and its victim may end a sample later."""
_MAX_NAMES = 50


class Ended(NamedTuple):
    size: int
    name: str
    groups: Sequence[Group]


def _read_kills(path: Path | str) -> int | None:
    return (read_optional(path, lambda data: parse_counts(data, ["oom_kill"])) or {}).get("oom_kill")


class Kills:
    """A victim is a process that ends as its cgroup counts a kill. Of several, it is the largest."""

    def __init__(self, procfs: Path) -> None:
        self._vmstat = procfs / "vmstat"
        self._host: int | None = None
        self._counts: dict[Group, int | None] = {}
        self._unclaimed: list[tuple[float, Group]] = []
        self.by_name: dict[str, int] = {}

    def update(self, now: float, groups: Iterable[Group], ended: Iterable[Ended]) -> None:
        """`groups` are those of the living processes, with their ancestors."""
        host = _read_kills(self._vmstat)
        # The host's count has every group's in it, so while it stands they need no reading.
        if host is None or host != self._host:
            for group, before in self._counts.items():
                count = self._counts[group] = self._read(group)
                if count is not None and before is not None:
                    self._unclaimed += [(now, group)] * min(count - before, _MAX_NAMES)
        self._host = host
        self._unclaimed = [kill for kill in self._unclaimed if now - kill[0] < _EXIT_SECONDS]
        for each in sorted(ended, reverse=True):
            self._claim(each)
        self._counts = {g: self._counts[g] if g in self._counts else self._read(g) for g in groups}

    def counted(self, groups: Iterable[Group]) -> bool:
        """Whether a kill in any of these would show."""
        return any(self._counts.get(group) is not None for group in groups)

    def _read(self, group: Group) -> int | None:
        return _read_kills(f"{group.folder}/memory.{'events' if group.v2 else 'oom_control'}")

    def _claim(self, process: Ended) -> None:
        # A service's group goes with its last process. In version 2 the ancestors count its kills too.
        groups = [group for group in process.groups if group.v2 or group == process.groups[0]]
        groups = [group for group in groups if self._counts.get(group) is not None]
        unclaimed = {group: (at, group) for at, group in self._unclaimed}
        if groups and groups[0] in unclaimed:
            for group in unclaimed.keys() & groups:
                self._unclaimed.remove(unclaimed[group])
            self.by_name[process.name] = self.by_name.pop(process.name, 0) + 1
            self.by_name = dict(list(self.by_name.items())[-_MAX_NAMES:])
