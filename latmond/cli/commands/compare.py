"""`latmond compare`."""

import json
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from latmond.cli import profile_options as shared
from latmond.cli.flags import AsJson, ConfigFile, option
from latmond.cli.measuring import measuring
from latmond.cli.numbers import span
from latmond.cli.state import StateDir
from latmond.cli.streams import warn
from latmond.core.errors import InputError

if TYPE_CHECKING:
    from latmond.workbench.profile.compare import Candidate
    from latmond.workbench.profile.targets import Choices

MAX_ENTRIES = 16


def _share(text: str) -> float:
    """The percent sign is required, because 0.1 could mean 10% or 0.1%."""
    number, sign, rest = text.strip().partition("%")
    try:
        if sign and not rest and 0 <= float(number) < 1e6:
            return float(number) / 100
    except ValueError:
        pass
    raise InputError(f"--fail-if-slower {text}: expected a percentage such as 10%")


def _entries(
    text: str, backends: list[str], choices: "Choices", batch: int | None, size: int | None
) -> list["Candidate"]:
    from latmond.workbench.profile.compare import Candidate, saved_entry
    from latmond.workbench.profile.files import read_saved
    from latmond.workbench.profile.targets import resolve

    if text.lower().endswith(".json") and "://" not in text:
        saved = read_saved(text)
        return [saved_entry(f"{text}: {each.name}" if len(saved) > 1 else text, each) for each in saved]
    variants = [replace(choices, backend=backend) for backend in backends] or [choices]
    targets = [each.shaped(batch, size) for chosen in variants for each in resolve(text, chosen)]
    return [Candidate(target.name, target) for target in targets]


def _joined(groups: list[list["Candidate"]]) -> list["Candidate"]:
    entries = [entry for group in groups for entry in group]
    if not 2 <= len(entries) <= MAX_ENTRIES:
        raise InputError(
            f"compare takes 2 to {MAX_ENTRIES} targets, backends or profiles, not {len(entries)}"
        )
    names = Counter(entry.name for entry in entries)
    for at, entry in enumerate(entries, 1):
        entry.name += f" ({at})" if names[entry.name] > 1 else ""
    return entries


def compare(
    ctx: typer.Context,
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="A B...",
            help="Targets as for `profile`, backends, or saved profiles (.json). The first is the baseline.",
        ),
    ],
    backend: Annotated[
        list[str] | None, option("NAME,...", "Run each target on these, such as numpy,mlx:gpu0.")
    ] = None,
    fail_if_slower: Annotated[
        str | None, option("PERCENT", "Exit with 1 if one is this much slower than A.")
    ] = None,
    rounds: Annotated[int, option("N", "Each has fresh processes.", min=3, max=1000)] = 8,
    duration: Annotated[str, option("DURATION", "How long to time each, in all.", "--duration")] = "2s",
    device: shared.Device = None,
    batch: Annotated[str | None, option("N", "As for `profile`.")] = None,
    size: Annotated[str | None, option("N", "As for `profile`.")] = None,
    threads: shared.Threads = None,
    axis: shared.Axes = None,
    provider: shared.Provider = None,
    compute_units: shared.ComputeUnits = None,
    python: shared.Python = None,
    model: shared.ModelName = None,
    tokens: shared.Tokens = 32,
    timeout: shared.Timeout = "5m",
    state_dir: StateDir = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Run targets in turns, and tell which is faster. Exits with 1 on bad outputs or --fail-if-slower."""
    import asyncio

    from latmond.cli.views.compare import as_object, show_standings
    from latmond.workbench.profile.compare import compare_outputs, interleave, rank
    from latmond.workbench.profile.targets import Choices

    limit = None if fail_if_slower is None else _share(fail_if_slower)
    seconds = span("--duration", duration)
    axes, deadline = shared.axis_sizes(axis), span("--timeout", timeout)
    backends = [name for names in backend or () for name in names.split(",") if name.strip()]
    choices = Choices(None, device, provider, compute_units, python, model, tokens, axes, threads, deadline)
    items = None if batch is None else shared.axis_size("--batch", batch)
    width = None if size is None else shared.axis_size("--size", size)
    groups = [_entries(text, backends, choices, items, width) for text in targets]
    entries = _joined(groups)
    live = [entry.target for entry in entries if entry.target]
    shared.refuse_unused(ctx, live)
    if limit is not None and len(groups) > 1 and len(groups[0]) > 1:
        # Batch 4 would be held against batch 1, and fail with nothing changed.
        raise InputError(
            f"--fail-if-slower needs one baseline, and {targets[0]} gives {len(groups[0])}; "
            "compare one model, backend and shape at a time"
        )
    if live:
        with measuring("compare", state_dir, config) as (scratch, show):
            asyncio.run(interleave(entries, rounds, seconds, scratch, lambda done: show("comparing", done)))
            asyncio.run(compare_outputs(entries))
    else:
        asyncio.run(compare_outputs(entries))
    standings = rank(entries)
    beyond = [each for each in standings if limit is not None and each.slower_than(limit)]
    slower = [each for each in beyond if each.speedup and each.speedup.verdict == "slower"]
    print(json.dumps(as_object(standings, slower))) if as_json else show_standings(standings)
    for each in beyond:
        doubt = "" if each in slower else ", but that is within the noise, so it passes"
        warn(f"{each.entry.name} takes {1 / each.ratio - 1:.0%} longer than {entries[0].name}{doubt}")
    raise typer.Exit(int(bool(slower) or any(entry.wrong for entry in entries)))
