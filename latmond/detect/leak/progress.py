"""Follows the floor once a leak is reported, to tell when it pauses and when it is over."""

from dataclasses import dataclass
from typing import Any

from latmond.detect.leak import state as leak_state
from latmond.detect.leak.floor import BUCKET
from latmond.detect.leak.growth import MINOR, PACE

PAUSES = 3  # a leak is over only after a wait of this many times its longest pause so far


@dataclass
class Progress:
    """The floor makes progress each time that it passes `mark` by `step`. Waits are in samples."""

    start: float
    mark: float
    step: float
    timeout: int
    waited: int = 0

    @property
    def over(self) -> bool:
        return self.waited >= self.timeout

    def follow(self, low: float, samples: int) -> None:
        """Take the floor of the next few samples."""
        self.waited += samples
        if low >= self.mark + self.step:
            self.timeout = max(self.timeout, PAUSES * self.waited)
            self.mark, self.waited = low, 0
        elif low <= self.start + MINOR * self.step:  # it was given back
            self.timeout = min(self.timeout, self.waited)

    def shift(self, by: float) -> None:
        self.start, self.mark = max(0.0, self.start + by), max(0.0, self.mark + by)

    def state(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "mark": self.mark,
            "step": self.step,
            "patience": self.timeout,
            "waited": self.waited,
        }

    @classmethod
    def restore(cls, state: Any) -> "Progress":
        start, mark, step = leak_state.numbers([state["start"], state["mark"], state["step"]], 3)
        return cls(start, mark, step, leak_state.count(state["patience"]), leak_state.count(state["waited"]))


@dataclass
class Rhythm:
    """How long the floor usually goes without a rise, and how long it has now, in samples."""

    top: float
    pause: int
    waited: int = 0

    @property
    def growing(self) -> bool:
        return self.waited <= (1 + MINOR) * self.pause

    def follow(self, low: float, expected: float) -> None:
        """Take the floor of the next bucket, and what the leak gains in a bucket at its rate."""
        self.waited += BUCKET
        # After a wait, a rise must be larger to count, or noise would pass for one.
        if low >= self.top + expected * min(PACE * self.waited, self.pause) / BUCKET:
            # A long pause is forgotten once shorter ones have gone on for PAUSES times as long.
            self.pause = max(self.waited, self.pause - self.waited // PAUSES)
            self.top, self.waited = low, 0
        elif low < self.top - self.pause * expected:  # freed: further growth starts from here
            self.top = low

    def shift(self, by: float) -> None:
        self.top = max(0.0, self.top + by)

    def state(self) -> list[float]:
        return [self.top, self.pause, self.waited]

    @classmethod
    def restore(cls, state: Any) -> "Rhythm":
        top, pause, waited = leak_state.numbers(state, 3)
        return cls(top, int(pause), int(waited))
