"""Latency rules that the owner sets. They need no baseline, so they also hold while one is learned."""

from collections import deque
from dataclasses import dataclass
from statistics import fmean, linear_regression, pstdev

from latmond.model.evidence import Evidence, Fact
from latmond.model.verdicts import Signal

MISSES_TO_RAISE = (8, 12)  # 8 misses among the latest 12 probes
MISSES_TO_CLEAR = (2, 24)
TEXTBOOK_WINDOW = 30


@dataclass(frozen=True)
class LatencyOptions:
    sensitivity: float = 1.0
    """From 0.25 to 4. At 2, a change half as large raises an alarm."""
    objective_seconds: float | None = None
    max_cv: float | None = None
    """This and the next two are the textbook rules, which are off unless set."""
    max_slope: float | None = None
    max_spike: float | None = None


class UserRules:
    """The objective and the textbook rules, over latencies in seconds."""

    def __init__(self) -> None:
        self.missed = False
        self.slow = False
        """The latest probe was on the wrong side of the objective, or of a textbook rule that holds."""
        self.evidence: dict[Signal, Evidence] = {}
        self._latest: deque[float] = deque(maxlen=TEXTBOOK_WINDOW)
        self._miss = Evidence(Fact.MISSED_OBJECTIVE)
        self._textbook: dict[Signal, Evidence] = {}

    def gap(self) -> None:
        """An alarm stands until there are enough new probes to judge it."""
        self._latest.clear()
        self.slow = False

    def observe(self, seconds: float, options: LatencyOptions) -> None:
        self._latest.append(seconds)
        self.slow = False
        if options.objective_seconds:
            self._judge_objective(options.objective_seconds)
        else:
            self.missed = False
        if not (options.max_cv or options.max_slope or options.max_spike):
            self._textbook = {}
        elif len(self._latest) == TEXTBOOK_WINDOW:
            self._judge_textbook(options)
        self.evidence = {Signal.SLOWDOWN: self._miss, **self._textbook} if self.missed else self._textbook

    def _judge_objective(self, objective: float) -> None:
        misses = [seconds > objective for seconds in self._latest]
        self.slow = misses[-1]
        allowed, window = MISSES_TO_CLEAR
        if not self.missed:
            needed, window = MISSES_TO_RAISE
            self.missed = sum(misses[-window:]) >= needed
        elif len(misses) >= window:
            self.missed = sum(misses[-window:]) > allowed
        else:
            return
        if self.missed:
            recent = misses[-window:]
            self._miss = Evidence(Fact.MISSED_OBJECTIVE, objective, sum(recent), len(recent))

    def _judge_textbook(self, options: LatencyOptions) -> None:
        count, peak = len(self._latest), max(self._latest)
        shares = [seconds / peak for seconds in self._latest]  # scaled, so that their sum cannot overflow
        mean = fmean(shares)
        cv = pstdev(shares) / mean
        rise = linear_regression(range(count), shares).slope * (count - 1) / mean
        found = self._textbook = {}
        if options.max_cv and cv > options.max_cv:
            found[Signal.VARIANCE] = Evidence(Fact.DEVIATES, cv, window=count)
        if options.max_slope and rise > options.max_slope:
            found[Signal.TREND] = Evidence(Fact.ROSE_OVER_MEAN, rise, window=count)
        if options.max_spike and 1 / mean > options.max_spike:
            found[Signal.SPIKES] = Evidence(Fact.SPIKE, 1 / mean, window=count)
        self.slow = self.slow or (bool(found) and shares[-1] > mean)
