"""Puts the host's verdict into plain words."""

from collections.abc import Sequence
from dataclasses import replace

from latmond.engine.memory_summary import MemoryReport, memory_at_ease, memory_trouble
from latmond.engine.states import host_state
from latmond.model.evidence import Evidence
from latmond.model.llm import BACKEND, LlmState
from latmond.model.readings import Values
from latmond.model.snapshot import CanaryView, LlmView, Summary
from latmond.model.verdicts import SERVER_CAUSES, Cause, Diagnosis, Signal, State

_USUAL_RATIO = 1.1
_PAUSED = "No verdict on speed: canaries are paused"
_HEADLINES = {
    State.LEARNING: "Learning",
    State.HEALTHY: "Healthy",
    State.BUSY: "Busy",
    State.SATURATED: "Slow",
    State.FAILING: "A canary is failing",
    State.PAUSED: "No verdict",
}
_BY_REQUESTS = {
    State.HEALTHY: "The requests to this machine's LLM servers run at their usual speed.",
    State.LEARNING: "Still learning the usual speed of the requests to this machine's LLM servers.",
}


def _name(view: CanaryView) -> str:
    return f"{view.canary.name} on {view.canary.device}"


def _recovering(view: CanaryView) -> str:
    """An alarm keeps its description until it clears, which would contradict the latest figures."""
    calm = Signal.SLOWDOWN in view.verdict.signals and not view.verdict.slow
    return ", but not just now" if calm and (view.slowdown_ratio or 2) < _USUAL_RATIO else ""


def _slowed(worst: Sequence[CanaryView], pressure: tuple[Evidence, ...]) -> str:
    reasons = ((view, view.evidence if view.signals is None else view.verdict.evidence) for view in worst)
    slowed = [f"{_name(view)}: {evidence[0]}{_recovering(view)}" for view, evidence in reasons if evidence]
    return "; ".join([*map(str, pressure), *slowed])


def best_diagnosis(worst: Sequence[CanaryView], of_pressure: Diagnosis | None) -> Diagnosis | None:
    """That of the slowest canary, unless another canary's names a cause or a fault where that does not."""
    slowest_first = sorted(worst, key=lambda view: -(view.slowdown_ratio or 0))
    found = filter(None, [*(view.diagnosis for view in slowest_first), of_pressure])
    return min(
        found,
        key=lambda each: (each.expected, each.over, each.cause is Cause.UNKNOWN, not each.culprit),
        default=None,
    )


def _speed(state: State, canaries: Sequence[CanaryView], pressure: tuple[Evidence, ...]) -> str:
    worst = [view for view in canaries if view.state is state]
    if state is State.SATURATED:
        return f"This machine is slow: {_slowed(worst, pressure)}."
    if state is State.BUSY:
        return f"This machine is busy with expected work: {_slowed(worst, pressure)}."
    if not canaries:
        return "No verdict on speed: no canary is running."
    if state is State.FAILING and all(view.canary.backend == BACKEND for view in worst):
        return f"An LLM server is failing ({worst[0].canary.name}): {worst[0].evidence[0]}."
    if state is State.FAILING:
        return f"Failing: {', '.join(map(_name, worst))} ({worst[0].evidence[0]})."
    if state is State.PAUSED:
        return f"{_PAUSED} because {worst[0].evidence[0]}."
    if state is State.LEARNING:
        return f"Still learning this machine's usual speed ({worst[0].evidence[0]})."
    caveats = ["the baseline is still young"] if any(view.verdict.provisional for view in worst) else []
    # A server that is not probed is the usual case, and has a line of its own.
    others = (view for view in canaries if (view.canary.backend, view.state) != (BACKEND, State.PAUSED))
    caveats += [f"{_name(view)} is {view.state}" for view in others if view.state is not state]
    return "This machine runs at its usual speed" + (f" ({'; '.join(caveats)})." if caveats else ".")


def _speed_headline(state: State, servers: Sequence[LlmView]) -> str | None:
    """If a server is down, or something is slow or failing."""
    failing = [view for view in servers if view.failing]
    if down := [view.name for view in failing if view.state is LlmState.UNREACHABLE]:
        return f"The LLM server {down[0]} is down"
    if failing and state is State.FAILING:
        return f"The LLM server {failing[0].name} is failing"
    return _HEADLINES[state] if state in (State.SATURATED, State.FAILING) else None


def _with_memory(summary: Summary, servers: Sequence[LlmView], memory: MemoryReport, now: float) -> Summary:
    """Adds the headline. No finding may hide under a calm one."""
    of_speed = _speed_headline(summary.state, servers)
    if not (trouble := list(memory_trouble(memory, now))):
        calm = "Slower since an upgrade" if summary.finding else _HEADLINES[summary.state]
        return replace(summary, headline=of_speed or calm, finding=summary.finding or bool(of_speed))
    headline = trouble[0][0]
    first = bool(memory.shortage or memory.kill or memory.findings[0].collapsing or not of_speed)
    return replace(
        summary,
        speed=summary.speed.replace(_PAUSED, "Canaries are paused"),
        memory=" ".join(sentence for _, sentence in trouble),
        finding=True,
        headline=headline if first else f"{of_speed}, and {headline.lower()}",
        memory_finding=True,
        memory_first=first,
    )


def host_summary(
    canaries: Sequence[CanaryView],
    pressure: tuple[Evidence, ...],
    of_pressure: Diagnosis | None,
    memory: MemoryReport,
    values: Values,
    servers: Sequence[LlmView],
    now: float,
) -> Summary:
    of_host = host_state((view.state for view in canaries), of_pressure)
    state = host_state([of_host, *(view.verdict for view in servers if view.verdict)], None)
    diagnosis = best_diagnosis([view for view in canaries if view.state is state], of_pressure)
    said = {each.topic for each in pressure}
    finding = state in (State.SATURATED, State.FAILING)
    speed = _speed(of_host, canaries, pressure) if state is of_host else _BY_REQUESTS.get(state, "")
    if slow := [(view, view.diagnosis) for view in servers if view.diagnosis and view.verdict is state]:
        view, why = slow[0]
        trouble = "stuck" if why.cause is Cause.STUCK else "slow"
        about = f"The LLM server {view.name} is {trouble}: {why.evidence[0]}."
        # A fault of the host explains the server's too, unless that lies in the server itself.
        if (
            not diagnosis
            or diagnosis.expected
            or diagnosis.cause is Cause.UNKNOWN
            or why.cause in SERVER_CAUSES
        ):
            diagnosis = why
        speed = f"{about} {speed}".strip()
        said.add(why.evidence[0].topic)
    for view in servers:
        if view.regression:
            since = f"Since an upgrade or a change of flags, {view.name} is slower: {view.regression}."
            speed, finding = since if state is State.HEALTHY else f"{speed} {since}", True
    if losses := [(view, loss) for view in canaries if view.baseline and (loss := view.baseline.regression)]:
        canary, loss = losses[0]
        since = f"Since an upgrade, {_name(canary)} is {loss}."
        speed = since if state is State.HEALTHY else f"{speed} {since}"
    further = tuple(each for each in diagnosis.evidence if each.topic not in said) if diagnosis else ()
    at_ease = memory_at_ease(memory.leaks, values)
    summary = Summary(state, speed, at_ease, finding or bool(losses), diagnosis, further)
    return _with_memory(summary, servers, memory, now)
