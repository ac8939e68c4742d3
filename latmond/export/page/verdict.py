"""The top of the status page: the verdict, and what limits it."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from latmond.export.page.markup import prose, tag
from latmond.model.evidence import in_words
from latmond.model.readings import Quantity as Q
from latmond.model.readings import value_of
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import Diagnosis, State

_HEADLINES = {
    State.LEARNING: "Learning",
    State.HEALTHY: "Healthy",
    State.BUSY: "Busy",
    State.SATURATED: "Slow",
    State.FAILING: "A canary is failing",
    State.PAUSED: "No verdict",
}


def _leaking(snapshot: Snapshot) -> bool:
    return any(view.verdict.leaking for view in snapshot.leaks)


def headline(snapshot: Snapshot) -> tuple[str, str]:
    """A tone and a few words. No finding may hide under a green headline."""
    state = snapshot.summary.state
    if state in (State.SATURATED, State.FAILING):
        server = state is State.FAILING and any(view.failing for view in snapshot.llms)
        words = "An LLM server is failing" if server else _HEADLINES[state]
        return state, words + (", and memory is leaking" if _leaking(snapshot) else "")
    if _leaking(snapshot):
        return "warning", "Memory is leaking"
    if snapshot.summary.finding:
        return "warning", "Slower since an upgrade"
    return state, _HEADLINES[state]


def _diagnosis(why: Diagnosis) -> Element:
    parts = (
        ("Cause", tag("b", why.cause.replace("_", " ").capitalize()), in_words(why.evidence)),
        ("Workload" if why.expected else "Culprit", tag("b", why.culprit) if why.culprit else None, ""),
        ("What to do", prose("span", why.advice), ""),
    )
    return tag(
        "dl.why",
        *(
            tag("div", tag("dt", name), tag("dd", text, tag("small", more) if more else None))
            for name, text, more in parts
            if text is not None
        ),
    )


def verdict(snapshot: Snapshot) -> Element:
    summary, (tone, words) = snapshot.summary, headline(snapshot)
    first = summary.speed
    second = tag("p.second.warning" if _leaking(snapshot) else "p.second", summary.memory)
    if tone == "warning" and _leaking(snapshot):
        first, second = summary.memory, tag("p.second", summary.speed)
    why = _diagnosis(summary.diagnosis) if summary.diagnosis else None
    return tag(f"section.{tone}", tag("h1", words), tag("p.lead", first), why, second, id="verdict")


def _notes(snapshot: Snapshot) -> Iterator[str]:
    for view in snapshot.sensors:
        if view.error:
            yield f"Sensor {view.name} is down: {view.error}"
    regressed = any(view.baseline and view.baseline.regression for view in snapshot.canaries)
    if regressed or any(view.regression for view in snapshot.llms):
        yield "Go back to the old software, or run `latmond baseline accept`."
    if error := snapshot.daemon.store_error:
        yield f"Baselines and incidents are not being saved: {error}."
    if error := snapshot.daemon.reload_error:
        yield f"The last reload was refused: {error}"
    if value_of(snapshot.values, Q.ON_BATTERY):
        yield "On battery: canaries run less often, and have baselines of their own."


def notes(snapshot: Snapshot) -> Element | None:
    found = [prose("p", note) for note in _notes(snapshot)]
    return tag("section.warning", *found, id="notes") if found else None
