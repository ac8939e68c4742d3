"""Statistics and verdicts, from the daemon's own code, and both as Prometheus metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from latmond.timing._records import BOUNDS, names, records

if TYPE_CHECKING:
    from prometheus_client import Metric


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


class Collector:
    """For your own registry: `prometheus_client.REGISTRY.register(Collector())`."""

    def describe(self) -> "list[Metric]":
        return _families(())

    def collect(self) -> "list[Metric]":
        return _families(names())


def _families(timers: Iterable[str]) -> "list[Metric]":
    from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily

    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"latmond_timed_{name}", text, labels=["timer", *labels])

    seconds = HistogramMetricFamily("latmond_timed_seconds", "How long timed code took.", labels=["timer"])
    state = gauge("state", "The verdict on timed code. Exactly one state is 1.", "state")
    baseline = gauge("baseline_seconds", "How long timed code usually takes.")
    slowdown = gauge("slowdown_ratio", "The recent time of timed code over its baseline.")
    for name in timers:
        if not ((record := records.get(name)) and (found := verdict(name))):
            continue  # It was reset meanwhile.
        totals, _ = record.read()
        buckets = [*zip(map(str, BOUNDS), totals.buckets, strict=True), ("+Inf", totals.calls)]
        seconds.add_metric([name], buckets, totals.seconds)
        for each in ("learning", "healthy", "saturated"):
            state.add_metric([name, each], float(each == found.state))
        for family, value in ((baseline, found.baseline_seconds), (slowdown, found.slowdown_ratio)):
            if value is not None:
                family.add_metric([name], value)
    return [seconds, state, baseline, slowdown]
