"""Statistics and verdicts, from the daemon's own code."""

from dataclasses import dataclass

from latmond.timing._records import records


@dataclass(frozen=True)
class Statistics:
    count: int
    total_seconds: float
    mean_seconds: float
    min_seconds: float
    max_seconds: float
    median_seconds: float
    """This and the rest are of the latest 1,000 calls."""
    p95_seconds: float
    p99_seconds: float
    deviation_seconds: float | None


@dataclass(frozen=True)
class Verdict:
    state: str
    """learning, healthy or saturated."""
    baseline_seconds: float | None
    slowdown_ratio: float | None
    signals: tuple[str, ...]
    evidence: tuple[str, ...]


def statistics(name: str) -> Statistics | None:
    """None if no call has been recorded under this name."""
    from latmond.core.stats import summarize

    if not (record := records.get(name)):
        return None
    totals, recent = record.read()
    if not totals.calls:
        return None
    latest = summarize(recent)
    overall = totals.calls, totals.seconds, totals.seconds / totals.calls, totals.least, totals.most
    return Statistics(*overall, latest.median, latest.p95, latest.p99, latest.deviation)


def verdict(name: str) -> Verdict | None:
    """Whether it has become slower than it was. None if no call has been recorded under this name."""
    from latmond.model.verdicts import State

    if not (record := records.get(name)):
        return None
    found = record.judge()
    state = State.SATURATED if found.signals else State.HEALTHY if found.baseline_seconds else State.LEARNING
    signals = tuple(sorted(signal.value for signal in found.signals))
    return Verdict(
        state.value, found.baseline_seconds, found.slowdown_ratio, signals, tuple(map(str, found.evidence))
    )
