"""Draws profiles: each run, their distribution, memory, and scaling or the costliest operators."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from latmond.core.stats import quantile
from latmond.core.text import clean
from latmond.core.units import MIB, format_duration
from latmond.workbench.analyze.plot import drawing, extremes
from latmond.workbench.profile.measure import Profile

_SHARES = [at / 200 for at in range(201)]


def _as_text(name: str) -> str:
    """matplotlib would read what stands between two dollar signs as a formula."""
    return clean(name, 200).replace("$", r"\$")


def _series(runs: Any, spread: Any, memory: Any, profiles: Sequence[Profile]) -> None:
    for profile in profiles:
        began, shown = profile.starts[0], extremes(profile.samples)
        times, lengths = [profile.starts[at] - began for at in shown], [profile.samples[at] for at in shown]
        runs.plot(times, lengths, ".", markersize=3, label=_as_text(profile.target.name))
        ordered = sorted(profile.samples)
        spread.plot([100 * share for share in _SHARES], [quantile(ordered, share) for share in _SHARES])
        memory.plot([at - began for at, _ in profile.memory], [held / MIB for _, held in profile.memory])
    runs.set(title="Each run", xlabel="seconds")
    spread.set(title="Latency by percentile", xlabel="percentile")
    memory.set(title="Memory", xlabel="seconds", ylabel="MiB")
    memory.set_ylim(0, 1.1 * memory.get_ylim()[1])
    wide = max(each.latency.max for each in profiles) > 10 * min(each.latency.min for each in profiles)
    for axes in (runs, spread):
        axes.set_yscale("log") if wide else axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(lambda seconds, _: format_duration(seconds) if seconds else "0")


def _scaling(axes: Any, profiles: Sequence[Profile], swept: str) -> None:
    lines = defaultdict(list)
    for profile in profiles:
        target = profile.target
        fixed = f", size {target.size}" if swept == "batch" and target.size else ""
        lines[target.label + fixed].append((getattr(target, swept), profile.throughput))
    for points, marker in zip(lines.values(), "os^vD" * len(lines), strict=False):
        axes.plot(*zip(*points, strict=True), color="dimgrey", marker=marker)
    ticks = sorted({getattr(each.target, swept) for each in profiles})
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(title="Throughput", xlabel=swept, ylabel="items a second", ylim=(0, None))
    if len(lines) > 1:
        axes.legend(axes.lines, [*map(_as_text, lines)], frameon=False, fontsize=8)


def _last_panel(axes: Any, profiles: Sequence[Profile]) -> None:
    swept = [key for key in ("batch", "size") if len({getattr(p.target, key) for p in profiles}) > 1]
    if swept:
        _scaling(axes, profiles, swept[0])
    elif len(profiles) == 1 and (top := profiles[0].operators[7::-1]):
        axes.barh([_as_text(each["operator"]) for each in top], [100 * each["share"] for each in top])
        axes.set(title="Costliest operators", xlabel="% of a run")
    else:
        axes.remove()


def draw(profiles: Sequence[Profile], path: Path) -> None:
    with drawing(path, 7 + len(profiles) / 15) as figure:
        runs, spread, memory, last = panels = figure.subplots(2, 2).flatten()
        for axes in panels:
            axes.spines[["top", "right"]].set_visible(False)
        _series(runs, spread, memory, profiles)
        _last_panel(last, profiles)
        if not any(each.memory for each in profiles):
            memory.remove()
        names = [line.get_label() for line in runs.lines]
        figure.legend(runs.lines, names, loc="outside upper center", ncols=3, frameon=False, markerscale=4)
