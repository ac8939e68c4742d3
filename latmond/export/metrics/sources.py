"""How a metric finds its series in a snapshot."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from latmond.model.devices import CPU, FIRST_GPU, devices_in
from latmond.model.llm import BACKEND, LoadedModel
from latmond.model.readings import Quantity as Q
from latmond.model.readings import value_of
from latmond.model.snapshot import CanaryView, Histogram, LeakView, LlmView, SensorView, Snapshot
from latmond.model.verdicts import Cause, Diagnosis

Value = float | Histogram | None
"""None leaves the series out."""
Series = Iterable[tuple[tuple[str, ...], Value]]


@dataclass(frozen=True)
class Source:
    """A metric's label names, and the function that gives its series."""

    labels: tuple[str, ...]
    rows: Callable[[Snapshot], Series]
    quantity: Q | None = None


def reading(quantity: Q, *labels: str) -> Source:
    return Source(labels, lambda s: s.values.get(quantity, {}).items(), quantity)


def single(value: Callable[[Snapshot], Value]) -> Source:
    return Source((), lambda s: [((), value(s))])


def by_canary_and(labels: tuple[str, ...], rows: Callable[[CanaryView], Series]) -> Source:
    return Source(
        ("canary", "device", *labels),
        lambda s: (
            ((c.canary.name, c.canary.device, *more), value) for c in s.canaries for more, value in rows(c)
        ),
    )


def by_canary(value: Callable[[CanaryView], Value]) -> Source:
    return by_canary_and((), lambda c: [((), value(c))])


def items(values: Mapping[str, Value]) -> Series:
    return (((key,), value) for key, value in values.items())


def causes(view: CanaryView) -> Series:
    found = view.diagnosis and view.diagnosis.cause
    return (((cause,), cause is found) for cause in Cause if view.signals is not None)


def diagnosis(found: Diagnosis | None) -> Series:
    return [((found.cause, found.culprit or "", found.advice), 1)] if found else []


def regression(view: CanaryView) -> Series:
    if (record := view.baseline) and record.regressed and record.reference:
        yield (record.reference.software, record.conditions.software), 1


def peers(snapshot: Snapshot) -> Series:
    values = snapshot.values
    chip = cpu.model if (cpu := devices_in(values).get(CPU)) else ""
    counts = value_of(values, Q.CPU_CORES), value_of(values, Q.DEVICE_CORES, FIRST_GPU)
    cores = [f"{count:.0f}" if count else "" for count in counts]
    for view in snapshot.canaries:
        if chip and view.baseline and view.canary.backend != BACKEND:  # No two servers are set up alike.
            under = view.baseline.conditions
            yield (view.canary.name, view.canary.device, chip, *cores, under.power, under.recipe), 1


def by_subject(value: Callable[[LeakView], Value]) -> Source:
    return Source(("subject",), lambda s: (((view.subject,), value(view)) for view in s.leaks))


def by_server_and(labels: tuple[str, ...], rows: Callable[[LlmView], Series]) -> Source:
    return Source(
        ("server", *labels), lambda s: (((v.name, *more), value) for v in s.llms for more, value in rows(v))
    )


def by_server(value: Callable[[LlmView], Value]) -> Source:
    return by_server_and((), lambda v: [((), value(v))])


def of_completion(key: str) -> Source:
    return by_server_and(("model",), lambda v: [((v.model,), getattr(v.completion, key, None))])


def by_model(value: Callable[[LoadedModel], Value]) -> Source:
    return by_server_and(
        ("model",), lambda v: items({name: value(model) for name, model in v.models.items()})
    )


def by_sensor(value: Callable[[SensorView], Value]) -> Source:
    return Source(("sensor",), lambda s: (((view.name,), value(view)) for view in s.sensors))
