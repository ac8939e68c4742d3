"""A comparison, for a person and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console

from latmond.cli.views.output import table
from latmond.core.units import format_duration, format_size
from latmond.workbench.profile.compare import Standing, may_win, speedup, winners
from latmond.workbench.profile.speedup import CONFIDENCE


def _verdict(standing: Standing) -> str:
    if standing.entry.wrong:
        return "bad outputs"
    return standing.speedup.verdict if standing.speedup else "baseline"


def as_object(standings: Sequence[Standing], slower: Sequence[Standing]) -> dict[str, Any]:
    rows = (
        {
            "name": each.entry.name,
            "device": each.entry.device,
            "runs": len(each.entry.samples),
            "latency_seconds": asdict(each.entry.latency),
            "peak_memory_bytes": each.entry.memory,
            "speedup": asdict(each.speedup) if each.speedup else None,
            "verdict": _verdict(each),
            "outputs_differ": each.entry.difference,
            "score": each.score,
        }
        for each in standings
    )
    return {
        "confidence": CONFIDENCE,
        "targets": [{key: value for key, value in row.items() if value is not None} for row in rows],
        **{title: each.entry.name for title, each in winners(standings).items()},
        "too_slow": [each.entry.name for each in slower],
    }


def _show_tables(standings: Sequence[Standing]) -> None:
    """Two, since one would not fit in 80 columns."""
    figures, verdicts = [], []
    for each in standings:
        entry, found = each.entry, each.speedup
        times = map(format_duration, (entry.latency.median, entry.latency.mean, entry.latency.p99))
        figures.append([entry.name, *times, format_size(entry.memory) if entry.memory else None])
        interval = found and f"{found.ratio:.3g} ({found.low:.3g} to {found.high:.3g})"
        verdicts.append([entry.name, each.score, interval, _verdict(each)])
    console = Console(highlight=False)
    console.print(table(["Target", ">Median", ">Mean", ">p99", ">Memory"], figures))
    console.print()
    console.print(table(["Target", ">Score", f"<Speed-up ({CONFIDENCE:.0%})", "<Verdict"], verdicts))


def show_standings(standings: Sequence[Standing]) -> None:
    _show_tables(standings)
    entries = [each.entry for each in standings]
    for each in standings:
        if each.speedup and each.speedup.basis == "mean":
            print(f"The speed-up of {each.entry.name} is that of the means, which the medians do not show.")
        if each.entry.difference:
            print(f"{each.entry.difference}.")
    if not (best := winners(standings)) and any(entry.difference for entry in entries):
        print("No target wins, since latmond cannot tell whose outputs are right.")
    for title, winner in best.items():
        rivals = [each for each in entries if each is not winner.entry and may_win(each, entries)]
        close = title == "fastest" and any(
            speedup(each, winner.entry, len(rivals)).low <= 1 for each in rivals
        )
        if title == "leanest":
            near = 1.01 * (winner.entry.memory or 0)  # Two processes of the same code differ by some pages.
            close = any(each.memory and each.memory < near for each in rivals)
        doubt = ", within the noise" if close else ""
        print(f"{title.replace('_', ' ').capitalize()}: {winner.entry.name}{doubt}")
    if any(each.speedup and not each.speedup.paired for each in standings):
        print("Saved profiles cannot take turns, so their intervals are wider.")
