"""Notices kills for lack of memory, which the host counts, and the victim's cgroup may count too."""

from collections.abc import Mapping

from latmond.model.memory import Kill, held_by_process
from latmond.model.readings import Quantity, Values
from latmond.model.records import MemoryState

_SAME_KILL_SECONDS = 60.0
"""The two counters are read by different sensors, so one kill may show in them this far apart."""


def _account(victim: str | None, before: MemoryState, sizes: Mapping[str, float], unwatched: bool) -> str:
    if victim:
        return f"the kernel killed {victim} for lack of memory"
    said = "the kernel killed a process for lack of memory"
    if unwatched:
        return f"{said} while latmond was not running"
    # Only root may read the kernel's log, which names the victim.
    gone = [
        name for name, size in before.largest_processes.items() if sizes and sizes.get(name, 0) < size / 2
    ]
    return f"{said}, and {gone[0]} lost its memory then" if gone else said


class KillTracker:
    def __init__(self) -> None:
        self.latest: Kill | None = None
        self._by_process: dict[str, float] = {}
        self._on_host = self._named = 0.0
        """The latest kills, as the host and as the cgroups counted them."""

    def observe(
        self, now: float, values: Values, on_host: float, before: MemoryState, *, unwatched: bool
    ) -> float | None:
        """`on_host` is the rise of the host's counter. Gives how many kills are new, if there is any news."""
        counts = {name: count for (name,), count in values.get(Quantity.PROCESS_OOM_KILLS, {}).items()}
        rises = {name: count - self._by_process.get(name, 0) for name, count in counts.items()}
        victims = {name: rise for name, rise in rises.items() if rise > 0}
        self._by_process |= counts
        if on_host <= 0 and not victims:
            return None
        last = self.latest
        if not last or now - last.timestamp > _SAME_KILL_SECONDS:
            self._on_host = self._named = 0
        told = max(self._on_host, self._named)
        self._on_host += max(on_host, 0)
        self._named += sum(victims.values())
        more = max(self._on_host, self._named) - told
        if last and not more:
            if not victims:
                return None
            now, before = last.timestamp, last.before
        victim = max(victims, key=lambda name: before.largest_processes.get(name, 0), default=None)
        self.latest = Kill(now, _account(victim, before, held_by_process(values), unwatched), victim, before)
        return more
