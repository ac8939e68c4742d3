"""Tells when nearly no memory is left on the host, in latmond's cgroup or on a GPU."""

from collections.abc import Iterator

from latmond.core.units import GIB, MIB
from latmond.model.memory import CGROUP, GPU_POOLS, Shortage, pools_by_process
from latmond.model.readings import HOST, Values, value_of
from latmond.model.readings import Quantity as Q

LOW_SHARE = 0.05
_LOW_BYTES = 2 * GIB
_LOW_GPU_BYTES = 256 * MIB
"""Servers fill a card on purpose, to within about twice this."""
_RECOVERED = 1.25
"""A shortage lasts until this many times its threshold is left."""
_CRITICAL_LEVEL, _CRITICAL_SECONDS = 2, 30.0


def host_room(values: Values) -> float | None:
    room = value_of(values, Q.MEMORY_ROOM)
    return value_of(values, Q.MEMORY_AVAILABLE) if room is None else room


def _rooms(values: Values) -> Iterator[tuple[str, float, float]]:
    """Each place, with what is left there and how little is a shortage."""
    total, left = value_of(values, Q.MEMORY_TOTAL), host_room(values)
    if total and left is not None:
        yield HOST, left, min(_LOW_BYTES, LOW_SHARE * total)
    limit, used = value_of(values, Q.CGROUP_MEMORY_LIMIT), value_of(values, Q.CGROUP_MEMORY_USED)
    if limit and used is not None:
        yield CGROUP, max(0, limit - used), min(_LOW_BYTES, LOW_SHARE * limit)
    limits = values.get(Q.DEVICE_MEMORY_LIMIT, {})
    for (gpu,), headroom in values.get(Q.DEVICE_MEMORY_HEADROOM, {}).items():
        size = sum(each for labels, each in limits.items() if labels[0] == gpu)
        yield gpu, headroom, min(_LOW_GPU_BYTES, LOW_SHARE * size) if size else _LOW_GPU_BYTES


def _largest(values: Values, where: str, left: float) -> tuple[str | None, float | None]:
    sizes = {}
    for name, pools in pools_by_process(values).items():
        if where not in (HOST, CGROUP):
            sizes[name] = sum(pools.get(pool, 0) for pool in (*GPU_POOLS, "footprint"))
            continue
        room = value_of(values, Q.PROCESS_ROOM, name)
        # A process with much more room than the cgroup has is not in it.
        if where == HOST or (room is not None and room <= 2 * left + MIB):
            sizes[name] = sum(size for pool, size in pools.items() if pool != "vram")
    return max(sizes.items(), key=lambda item: item[1]) if any(sizes.values()) else (None, None)


class ShortageTracker:
    def __init__(self) -> None:
        self._short: dict[str, float] = {}
        self._critical_since: float | None = None

    def observe(self, now: float, values: Values) -> Shortage | None:
        level = value_of(values, Q.MEMORY_PRESSURE_LEVEL)
        if level is not None and level >= _CRITICAL_LEVEL:
            self._critical_since = now if self._critical_since is None else self._critical_since
        else:
            self._critical_since = None
        critical = self._critical_since is not None and now - self._critical_since >= _CRITICAL_SECONDS
        self._short = {
            where: left
            for where, left, low in _rooms(values)
            # A Mac keeps little free by design, so there macOS must agree.
            if (level != 0 and left < low * (_RECOVERED if where in self._short else 1))
            or (critical and where == HOST)
        }
        for where, left in self._short.items():
            return Shortage(where, left, *_largest(values, where, left), critical)
        return None
