"""What is concluded about memory: who holds it, what fills it, and where it has run out."""

from collections import defaultdict
from dataclasses import dataclass

from latmond.model.evidence import Evidence
from latmond.model.readings import Quantity, Values
from latmond.model.records import MemoryState

CGROUP = "cgroup"
MAPPED = "mapped"
GPU_POOLS = ("gtt", "vram")


@dataclass(frozen=True)
class Cache:
    """The caches of a process, while its growth since it loaded is within their bound."""

    bound_bytes: float
    filled_bytes: float
    """As far as latmond saw it."""
    fits: bool | None
    """Whether the rest fits in the room. None if the room, or how full they were at first, leaves it open."""
    room_bytes: float | None = None
    steps: tuple[tuple[float, float], ...] = ()
    """How many seconds ago it grew, and by how much."""

    def grown_in(self, seconds: float) -> float:
        return sum(size for age, size in self.steps if age <= seconds)


@dataclass(frozen=True)
class MemoryFinding:
    """One leak, collapse or cache that will not fit, however many subjects show it."""

    subject: str
    """The process. It is the host or a GPU only where no process explains the growth."""
    pools: tuple[str, ...]
    """What it fills, such as `gtt`, `gpu0` and `host`."""
    evidence: Evidence
    used_bytes: float
    growth_bytes_per_second: float | None = None
    exhaustion_seconds: float | None = None
    collapsing: bool = False
    cache: Cache | None = None
    """If the growth is a cache that will not fit."""


@dataclass(frozen=True)
class Shortage:
    """Nearly no memory is left."""

    where: str
    """`host`, `cgroup` for latmond's own, or a GPU."""
    left_bytes: float
    holder: str | None = None
    """The process that holds the most there."""
    holder_bytes: float | None = None
    critical: bool = False
    """macOS has rated its memory pressure as critical for a while."""


@dataclass(frozen=True)
class Kill:
    """The latest kill for lack of memory."""

    timestamp: float
    account: str
    victim: str | None
    before: MemoryState


def pools_by_process(values: Values) -> dict[str, dict[str, float]]:
    """What each process holds in each pool, with no page in two. Mapped files are not held."""
    found: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (name, pool), size in values.get(Quantity.PROCESS_HELD, {}).items():
        if pool != MAPPED:
            found[name][pool] = size
    exact, sizes = set(found), values.get(Quantity.PROCESS_MEMORY, {})
    for (name, pool), size in sizes.items():
        if pool in (*GPU_POOLS, "npu") or (pool != MAPPED and name not in exact):
            found[name][pool] = size
    for pools in found.values():
        if "npu" in pools:  # Its buffers are shared memory, which the process maps.
            pools["npu"] = max(0, pools["npu"] - pools.get("shared", pools.get("rss", 0)))
    return found


def held_by_process(values: Values) -> dict[str, float]:
    """Largest first."""
    sizes = {name: sum(pools.values()) for name, pools in pools_by_process(values).items()}
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))
