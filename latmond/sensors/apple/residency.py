"""Busy shares and the GPU's clock, from the time spent in each power state."""

from collections.abc import Mapping, Sequence

from latmond.sensors.apple.channels import Key, States
from latmond.sensors.range_check import RangeCheck

_IDLE = frozenset({"OFF", "IDLE", "DOWN", "INACT"})


def spent(before: Mapping[Key, States], after: Mapping[Key, States], screen: RangeCheck) -> list[States]:
    """The ticks that each channel's states gained. Channels that are new, reset or still are left out."""
    found = []
    for key, states in after.items():
        earlier = before.get(key, ())
        if any(ticks < 0 for _, ticks in states):
            screen.rejected += 1
        elif [name for name, _ in earlier] == [name for name, _ in states]:
            gains = [new - old for (_, old), (_, new) in zip(earlier, states, strict=True)]
            if any(gains) and min(gains) >= 0 and all(ticks >= 0 for _, ticks in earlier):
                found.append(tuple((name, gain) for (name, _), gain in zip(states, gains, strict=True)))
    return found


def busiest(channels: Sequence[States]) -> tuple[float, States] | None:
    """The highest busy share, and its channel. Not the mean: a Max lists an ANE cluster that never runs."""
    return max(
        (
            (sum(_active(states)) / sum(ticks for _, ticks in states), states)
            for states in channels
            # With no state that is known to be idle, it would always read fully busy.
            if any(name in _IDLE for name, _ in states)
        ),
        default=None,
    )


def mean_clock(states: States, clocks: Sequence[int]) -> float | None:
    """Hertz while it ran. None if it did not run, or ran in a state whose clock is unknown."""
    active = _active(states)
    used = [(ticks, clocks[i] if i < len(clocks) else 0) for i, ticks in enumerate(active) if ticks]
    if not used or not all(hertz for _, hertz in used):
        return None
    return sum(ticks * hertz for ticks, hertz in used) / sum(active)


def _active(states: States) -> list[int]:
    return [ticks for name, ticks in states if name not in _IDLE]
