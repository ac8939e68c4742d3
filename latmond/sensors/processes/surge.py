"""Decides when load that no known process explains is worth a search at once."""


class Surge:
    """Load that a search has failed to explain starts no other, until it grows or has ended."""

    def __init__(self, step: float) -> None:
        self._step = step
        self._tolerated = 0.0

    def rose(self, unexplained: float) -> bool:
        if unexplained < self._step:
            self._tolerated = 0.0
        return unexplained >= self._tolerated + self._step

    def searched(self, before: float, after: float) -> None:
        """Takes the unexplained load before and after a search.

        If some is left, all is tolerated, since what was found of a build will have ended by the next sample.
        """
        self._tolerated = max(before, after) if after >= self._step else 0.0
