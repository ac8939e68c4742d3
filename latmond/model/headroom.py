"""Quick samples of the memory that is left, which are taken between samples while it falls fast."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from latmond.model.readings import Reading


class Load(NamedTuple):
    """A process seems to be loading files into memory."""

    size_bytes: float | None
    """None if their size cannot be found."""
    young: bool = False
    """It has just started, so all that it holds belongs to this load."""


@dataclass(frozen=True)
class Room:
    """What is left below one limit: the host's, a GPU's or a cgroup's."""

    limit: str
    """Tells it from the others, and is never shown."""
    free_bytes: float
    holders: Mapping[str, float] | None = None
    """The bytes of each subject that count towards it. They are read only while it falls fast."""


@dataclass(frozen=True)
class RoomSample:
    at: float
    """Monotonic seconds."""
    rooms: tuple[Room, ...]
    loads: Mapping[str, Load] = field(default_factory=dict)
    """By subject."""
    readings: tuple[Reading, ...] = ()
    """Newer values for some of those that sensors give."""

    @property
    def falling(self) -> bool:
        return any(room.holders is not None for room in self.rooms)
