"""Time on a GPU or NPU by process name, from counters that end with their clients."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

K = TypeVar("K")

_Seen = tuple[float, float]
"""When it was last seen, and its seconds."""
_REMEMBER_SECONDS = 600
"""A client that is lost and found again must neither count twice nor restart its name's counter."""


class ClientTime(NamedTuple):
    client: Hashable
    name: str
    device: str
    seconds: float


class EngineTime:
    """Adds each client's growth to a counter for its process name, which does not fall when it ends."""

    def __init__(self, *, dips_recover: bool) -> None:
        """`dips_recover` says that a counter which falls will rise back, as on Linux but not on a Mac."""
        self._dips_recover = dips_recover
        self._clients: dict[Hashable, _Seen] = {}
        self._totals: dict[tuple[str, str], _Seen] = {}

    def update(
        self, now: float, usages: Iterable[ClientTime]
    ) -> tuple[dict[tuple[str, str], float], dict[str, float]]:
        """The counter of each name and device that has a client, and each name's growth."""
        totals, clients = _recent(self._totals, now), _recent(self._clients, now)
        current: dict[tuple[str, str], float] = {}
        grown: dict[str, float] = defaultdict(float)
        for client, name, device, seconds in usages:
            _, before = self._clients.get(client, (now, 0.0))
            growth = max(seconds - before, 0)
            clients[client] = now, before + growth if self._dips_recover else seconds
            current[name, device] = totals.get((name, device), (now, 0.0))[1] + growth
            totals[name, device] = now, current[name, device]
            grown[name] += growth
        self._totals, self._clients = totals, clients
        return current, grown


def _recent(seen: Mapping[K, _Seen], now: float) -> dict[K, _Seen]:
    return {key: last for key, last in seen.items() if now - last[0] < _REMEMBER_SECONDS}
