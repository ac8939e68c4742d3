"""Profiles, for a person."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console

from latmond.canaries.models.signature import Tensor, named_axes
from latmond.cli.views.output import energy, figure, table
from latmond.core.text import clean, counted
from latmond.core.units import format_duration, format_size
from latmond.model.devices import CPU
from latmond.workbench.profile.grading import Budget, assess, best_batches
from latmond.workbench.profile.measure import Profile, count_bad

_TENSORS, _OPERATORS = 6, 5


def _tensors(tensors: Sequence[Mapping[str, Any]]) -> str:
    shown = [
        f"{each['name']} {each['dtype']}[{','.join('?' if n is None else str(n) for n in each['shape'])}]"
        for each in tensors[:_TENSORS]
    ]
    return ", ".join(shown) + (f" and {len(tensors) - _TENSORS} more" if len(tensors) > _TENSORS else "")


def _left_at_one(profile: Profile) -> str:
    """A text model that reads one token looks far faster than it is in use."""
    if profile.backend != "onnx":
        return ""
    inputs = [Tensor(**each) for each in profile.signature.get("inputs", ())]
    given = named_axes(inputs, getattr(profile.target.what, "axes", {}))
    batches = [shape[0] for _, _, shape in inputs if shape]
    named = dict.fromkeys(axis for _, _, shape in inputs for axis in shape if isinstance(axis, str))
    left = [axis for axis in named if axis not in given and axis not in batches]
    return f"{', '.join(left)} left at 1. Give --size or --axis for a real input." if left else ""


def _durations(values: Mapping[str, float | None]) -> str:
    return ", ".join(
        f"{key.replace('_', ' ')} {format_duration(s)}" for key, s in values.items() if s is not None
    )


def _facts(profile: Profile) -> Iterator[tuple[str, str]]:
    place = [profile.device or "a device that it does not tell", profile.runtime]
    if profile.device == CPU and profile.target.threads:
        place.append(f"threads: {profile.target.threads}")
    yield "Ran on", ", ".join(filter(None, place))
    yield "Placement", ", ".join(f"{count} operations on {key}" for key, count in profile.operations.items())
    yield "Start", _durations(profile.load_seconds)
    latency = asdict(profile.latency)
    yield "Latency", _durations({key: latency.pop(key) for key in ("mean", "deviation")})
    yield "", _durations(latency)
    yield "Throughput", f"{figure(profile.throughput)} a second, over {counted(len(profile.samples), 'run')}"
    if llm := profile.llm:
        rates = [
            f"{key} {figure(r)}/s"
            for key in ("decode", "prefill")
            if (r := llm.get(f"{key}_tokens_per_second"))
        ]
        first = f"{llm['tokens']:g} a run, the first after {format_duration(llm['first_token_seconds'])}"
        yield "Tokens", ", ".join([first, *rates])
    sizes = {"peak": profile.peak_memory, "growth": profile.growth}
    yield "Memory", ", ".join(f"{key} {format_size(size)}" for key, size in sizes.items() if size is not None)
    energies = (f"{key} {energy(j)} a run at {profile.watts[key]:.3g} W" for key, j in profile.joules.items())
    yield "Energy", ", ".join(energies)
    yield "Inputs", _tensors(profile.signature.get("inputs", ()))
    yield "Axes", _left_at_one(profile)
    yield "Outputs", _tensors(profile.signature.get("outputs", ()))
    if found := profile.outputs:
        extent = "" if found["min"] is None else f"from {found['min']:.3g} to {found['max']:.3g}, "
        masked = f"{found['masked']:,} masked with -inf, " if "masked" in found else ""
        yield "Values", f"{extent}{masked}{count_bad(found):,} of {found['values']:,} NaN or overflowed"
    top = profile.operators[:_OPERATORS]
    yield "Operators", ", ".join(f"{each['operator']} {each['share']:.0%}" for each in top)


def _line(label: str, text: str, width: int) -> None:
    if text:
        first, rest = f"  {label:<12}", " " * 14
        print(textwrap.fill(clean(text, 2000), max(width, 40), initial_indent=first, subsequent_indent=rest))


def _scaling(profiles: Sequence[Profile], budget: Budget, console: Console) -> None:
    rows = []
    for each in profiles:
        target, verdict = each.target, assess(each, budget)
        times = map(format_duration, (each.latency.median, each.latency.p95))
        peak = format_size(each.peak_memory) if each.peak_memory else None
        rows.append(
            [target.label, target.batch, target.size, *times, figure(each.throughput), peak, verdict.score]
        )
    console.print(
        table(["Target", ">Batch", ">Size", ">Median", ">p95", ">Items/s", ">Memory", ">Score"], rows)
    )
    for first, best in best_batches(profiles, budget):
        name = first.target.label + (f", size {first.target.size}" if first.target.size else "")
        answer = f"{best.target.batch}, at {figure(best.throughput)} items a second" if best else "none"
        print(f"Best batch within {format_duration(budget.latency_for(first))} for {name}: {answer}")


def show_profiles(profiles: Sequence[Profile], budget: Budget) -> None:
    console = Console(highlight=False)
    for profile in profiles:
        verdict = assess(profile, budget, profiles)
        print(f"{profile.target.name}: {verdict.grade}, {verdict.score} of 100")
        for label, text in _facts(profile):
            _line(label, text, console.width)
        parts = ", ".join(f"{name} {part:.0f}" for name, part in verdict.parts.items())
        limits = f"{format_duration(budget.latency_for(profile))} and {format_size(budget.memory)}"
        _line("Score", f"{parts}, against {limits}", console.width)
        for found in verdict.bottlenecks:
            label, what = "Bottleneck", f"{found.kind} ({found.severity})"
            if found.severity == "info":
                label, what = "Bound", f"by {found.kind}"
            _line(label, f"{what}: {found.evidence}. {found.advice}", console.width)
        if len(profiles) > 1:
            print()
    if len(profiles) > 1:
        _scaling(profiles, budget, console)
