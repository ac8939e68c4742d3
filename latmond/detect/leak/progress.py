"""Follows the floor once a leak is reported, to tell when the leak is over."""

from dataclasses import dataclass
from typing import Any

from latmond.detect.leak import state as leak_state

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
        elif low <= self.start + self.step:  # it was given back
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
