"""The top of the status page: the verdict, and what limits it."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from latmond.export.page.markup import prose, tag
from latmond.model.evidence import in_words
from latmond.model.readings import Quantity as Q
from latmond.model.readings import value_of
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import Diagnosis, State


def headline(snapshot: Snapshot) -> tuple[str, str]:
    """A tone and a few words."""
    summary = snapshot.summary
    if snapshot.shortage or snapshot.kill or any(each.collapsing for each in snapshot.memory_findings):
        return State.FAILING, summary.headline
    red = summary.state in (State.SATURATED, State.FAILING)
    return "warning" if summary.finding and not red else summary.state, summary.headline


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
    first = tag("p.lead", summary.speed)
    second = prose("p.second.warning" if summary.memory_finding else "p.second", summary.memory)
    if summary.memory_first:
        first, second = prose("p.lead", summary.memory), tag("p.second", summary.speed)
    why = _diagnosis(summary.diagnosis) if summary.diagnosis else None
    return tag(f"section.{tone}", tag("h1", words), first, why, second, id="verdict")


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
