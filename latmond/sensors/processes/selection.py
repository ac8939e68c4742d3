"""Which process names get series, so that their number is bounded."""

import heapq
from collections.abc import Mapping

from latmond.core.text import clean
from latmond.core.workloads import matches
from latmond.sensors.options import SensorOptions

MATCH_LIMIT = 50
"""The most names that the user's patterns can add, all together."""


def _largest(count: int, scores: Mapping[str, float]) -> list[str]:
    # Ties go by name, so that the choice is the same from scan to scan.
    return heapq.nsmallest(count, scores, key=lambda name: (-scores[name], name))


def choose_names(
    options: SensorOptions, memory: Mapping[str, float], *others: Mapping[str, float]
) -> set[str]:
    """The top names by each score, and the user's. `memory` has every name."""
    names = {clean(name) for name in options.names} & memory.keys()
    for scores in (memory, *others):
        names.update(name for name in _largest(options.top, scores) if scores[name])
    named = {name: size for name, size in memory.items() if matches(name, options.names)}
    return names.union(_largest(MATCH_LIMIT, named))
