"""`latmond compare`."""

import json
from typing import Annotated

import typer

from latmond.cli import profile_options
from latmond.cli.flags import AsJson, ConfigFile, option
from latmond.cli.numbers import span
from latmond.cli.state import StateDir, measuring
from latmond.cli.streams import warn
from latmond.core.errors import InputError


def _share(text: str) -> float:
    """The percent sign is required, because 0.1 could mean 10% or 0.1%."""
    number, sign, rest = text.strip().partition("%")
    try:
        if sign and not rest and 0 <= float(number) < 1e6:
            return float(number) / 100
    except ValueError:
        pass
    raise InputError(f"--fail-if-slower {text}: expected a percentage such as 10%")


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
    device: profile_options.DeviceName = None,
    batch: Annotated[str | None, option("N", "As for `profile`.")] = None,
    size: Annotated[str | None, option("N", "As for `profile`.")] = None,
    threads: profile_options.Threads = None,
    axis: profile_options.Axes = None,
    provider: profile_options.Provider = None,
    compute_units: profile_options.ComputeUnits = None,
    python: profile_options.Python = None,
    model: profile_options.ModelName = None,
    tokens: profile_options.Tokens = 32,
    timeout: profile_options.Timeout = "5m",
    state_dir: StateDir = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Run targets in turns, and tell which is faster. Exits with 1 on bad outputs or --fail-if-slower."""
    import asyncio

    from latmond.cli.views.compare import as_object, show_standings
    from latmond.workbench.profile.compare import candidates, compare_outputs, interleave, joined, rank
    from latmond.workbench.profile.targets import Choices

    limit = None if fail_if_slower is None else _share(fail_if_slower)
    seconds = span("--duration", duration)
    axes, deadline = profile_options.axis_sizes(axis), span("--timeout", timeout)
    backends = [name for names in backend or () for name in names.split(",") if name.strip()]
    choices = Choices(None, device, provider, compute_units, python, model, tokens, axes, threads, deadline)
    items = None if batch is None else profile_options.axis_size("--batch", batch)
    width = None if size is None else profile_options.axis_size("--size", size)
    groups = [candidates(text, backends, choices, items, width) for text in targets]
    entries = joined(groups)
    live = [entry.target for entry in entries if entry.target]
    profile_options.refuse_unused(ctx, live)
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
