"""How much more memory a cgroup can take before the kernel stalls or kills its processes."""

from collections.abc import Callable, Iterable

from latmond.sensors.files import MAX_MEMORY_BYTES, parse_count, read_optional
from latmond.sensors.host.cgroup import Group, read_memory_used


def _size(group: Group, name: str) -> int | None:
    """Version 1 writes "no limit" as a huge number."""
    size = read_optional(f"{group.folder}/memory.{name}", parse_count)
    return None if size is None or size > MAX_MEMORY_BYTES else size


def _least(sizes: Iterable[int | None]) -> int | None:
    return min((size for size in sizes if size is not None), default=None)


def _left(limit: int | None, used: int | None) -> int | None:
    return None if limit is None or used is None else max(limit - used, 0)


def read_ram_room(group: Group) -> int | None:
    """Past `memory.high` nothing is killed, but a process that cannot give memory back all but stops."""
    limit = _least(_size(group, name) for name in (("max", "high") if group.v2 else ("limit_in_bytes",)))
    return None if limit is None else _left(limit, read_memory_used(group))


def read_swap_room(group: Group) -> int | None:
    """None unless the group limits its swap. In version 1, swap past its share takes from the RAM's room."""
    if group.v2:
        limit = _least(_size(group, name) for name in ("swap.max", "swap.high"))
        return limit and _left(limit, _size(group, "swap.current"))
    if _size(group, "swappiness") == 0:
        return 0
    both, ram = _size(group, "memsw.limit_in_bytes"), _size(group, "limit_in_bytes")
    if both is None or ram is None:
        return None
    swapped = _left(_size(group, "memsw.usage_in_bytes"), _size(group, "usage_in_bytes"))
    return both - ram - (swapped or 0)


def room_bytes(
    groups: Iterable[Group],
    swap_free: Callable[[], int],
    ram_room: Callable[[Group], int | None] = read_ram_room,
) -> int | None:
    """The room of a group, given with its ancestors: RAM, and the swap that it may use. None if unlimited."""
    groups = tuple(groups)
    if (ram := _least(map(ram_room, groups))) is None:
        return None
    free = swap_free()
    return max(ram + (_least((free, *map(read_swap_room, groups))) or 0), 0) if free else ram
