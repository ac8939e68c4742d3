"""Decides the state of each canary, of each LLM server's requests, and of the host. Nothing else does."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from latmond.detect.latency.detector import FIRST_VERDICT, longest_silence
from latmond.engine.canary import CanaryMonitor
from latmond.model.evidence import Evidence, Fact, text
from latmond.model.verdicts import Diagnosis, Signal, State

_WORST_FIRST = (State.SATURATED, State.FAILING, State.BUSY, State.HEALTHY, State.LEARNING, State.PAUSED)


class Decision(NamedTuple):
    state: State
    evidence: tuple[Evidence, ...]
    signals: frozenset[Signal] | None = None
    """None while there is no current verdict."""
    diagnosis: Diagnosis | None = None


def _slowed(diagnosis: Diagnosis) -> State:
    return State.BUSY if diagnosis.expected else State.SATURATED


def canary_state(
    monitor: CanaryMonitor,
    now: float,
    *,
    paused: str | None,
    longest_wait: float,
    pressure: tuple[Evidence, ...],
    diagnose: Callable[[CanaryMonitor], Diagnosis | None],
) -> Decision:
    """`pressure` is that on its device, and `longest_wait` how long a probe may wait for its turn and run."""
    if why := paused or monitor.skipped:
        return Decision(State.BUSY if monitor.server_full and not paused else State.PAUSED, (text(why),))
    if monitor.error is not None:
        return Decision(State.FAILING, (text(monitor.error),))
    verdict = monitor.verdict
    signals = verdict.signals | ({Signal.PRESSURE} if pressure else set())
    if monitor.heard is None:
        return Decision(State.LEARNING, (text("waiting for a probe"),), signals)
    if (silence := now - monitor.heard) > longest_silence(monitor.interval) + longest_wait:
        return Decision(State.FAILING, (Evidence(Fact.SILENT, silence),))
    if signals and (diagnosis := diagnose(monitor)):
        if diagnosis.expected and verdict.objective_missed:
            advice = f"Give {diagnosis.culprit} less to do, or relax the objective."
            diagnosis = replace(diagnosis, expected=False, advice=advice)
        return Decision(_slowed(diagnosis), verdict.evidence + pressure, signals, diagnosis)
    signals = frozenset()
    if verdict.baseline_seconds is not None:
        return Decision(State.HEALTHY, (), signals)
    if monitor.probes < FIRST_VERDICT:
        return Decision(State.LEARNING, (Evidence(Fact.LEARNING, monitor.probes, FIRST_VERDICT),), signals)
    return Decision(State.LEARNING, (text("waiting for calm probes"),), signals)


def server_state(diagnosis: Diagnosis | None, *, judged: bool, heard: bool) -> State | None:
    if diagnosis:
        return _slowed(diagnosis)
    return (State.HEALTHY if judged else State.LEARNING) if heard else None


def host_state(parts: Iterable[State], of_pressure: Diagnosis | None) -> State:
    """The worst of its canaries' and servers'. Pressure counts too, even while no canary runs."""
    states = [*parts, *([_slowed(of_pressure)] if of_pressure else [])]
    return min(states, key=_WORST_FIRST.index, default=State.PAUSED)
