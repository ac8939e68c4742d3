"""`latmond baseline`: show, accept and reset what was learned."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from latmond.cli.flags import AsJson, ConfigFile
from latmond.cli.state import StateDir, stored_folder
from latmond.cli.streams import warn
from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean
from latmond.core.units import format_duration
from latmond.model.records import BaselineCommand, BaselineRecord

app = typer.Typer(help="Show, accept and reset what was learned. Alone, it shows.")

Which = Annotated[
    str | None,
    typer.Argument(metavar="[CANARY]", help="decode, gpu0/decode or gpu0/. By default, every canary."),
]


def _name(record: BaselineRecord) -> str:
    """A server's requests have a baseline for each model."""
    key = record.conditions
    return f"{key.canary} ({key.recipe})" if "requests" in record.state else key.canary


def _current(records: list[BaselineRecord]) -> list[BaselineRecord]:
    """The baseline that each canary used last."""
    latest = {(record.conditions.device, _name(record)): record for record in records}
    return [latest[key] for key in sorted(latest)]


def _json(record: BaselineRecord, current: bool) -> dict[str, Any]:
    row = asdict(record.conditions) | {
        "baseline_seconds": record.seconds,
        "provisional": record.provisional,
        "current": current,
        "updated": record.updated,
        "regressed": record.regressed,
    }
    if before := record.reference:
        row["before_upgrade"] = {"software": before.software, "baseline_seconds": before.seconds}
    return row


@app.callback(invoke_without_command=True)
def _alone(
    ctx: typer.Context, state_dir: StateDir = None, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    if ctx.invoked_subcommand is None:
        show(False, state_dir, config, as_json)
    elif state_dir is not None or config or as_json:
        raise InputError(f"put the options after `{ctx.invoked_subcommand}`")


@app.command()
def show(
    everything: Annotated[
        bool, typer.Option("--all", help="Also those of other software and power.")
    ] = False,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Print each canary's usual latency. Exits with 1 if one is slower since an upgrade."""
    from rich.console import Console

    from latmond.cli.views.output import local_time, plain, table
    from latmond.store import commands

    folder = stored_folder(state_dir, config)
    records = commands.baselines(folder, warn)
    current, console = _current(records), Console()
    shown = records if everything else current
    losses = [record for record in current if record.regressed]
    if as_json:
        print(json.dumps([_json(record, record in current) for record in shown], indent=2))
    elif not records:
        console.print(plain(f"No baselines in {folder} yet."), soft_wrap=True)
    else:
        rows = (
            (
                *(_name(r), r.conditions.device, format_duration(r.seconds)),
                *("provisional" if r.provisional else "", r.conditions.power, r.conditions.software),
                local_time(r.updated),
            )
            for r in shown
        )
        console.print(table(("Canary", "Device", ">Baseline", "<", "Power", "Software", "<Last used"), rows))
        for r in losses:
            console.print(plain(f"{r.conditions.device}/{r.conditions.canary} is {r.regression}.", "red"))
        if losses:
            console.print("Go back to the old software, or run `latmond baseline accept`.")
    raise typer.Exit(int(bool(losses)))


def _apply(action: Literal["accept", "reset"], which: str | None, folder: Path) -> list[BaselineRecord]:
    from latmond.store import commands

    device, _, canary = (which or "").strip().rpartition("/")
    request = BaselineCommand(action, canary or None, device or None)
    records = commands.baselines(folder, warn)
    covered = [record for record in records if request.covers(record.conditions)]
    if which is not None and not (covered and (canary or device)):
        names = ", ".join(sorted({f"{r.conditions.device}/{r.conditions.canary}" for r in records}))
        raise InputError(f"no baseline in {folder} is called '{which}'; there are {names or 'none'}")
    if covered:
        commands.apply_command(folder, request, warn)
    return covered


@app.command()
def accept(which: Which = None, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """Accept a loss of speed since an upgrade, or in a server's requests."""
    from latmond.store.lock import in_use

    covered = _apply("accept", which, folder := stored_folder(state_dir, config))
    losses = [r for r in covered if r.regressed]
    # A slowdown of requests lasts only while the daemon runs.
    slow = [
        r for r in covered if not r.regressed and r.state.get("requests", {}).get("slow") and in_use(folder)
    ]
    for r in slow:
        server = r.conditions.canary.removesuffix("-requests")
        print(
            clean(
                f"Accepted: {r.conditions.recipe} on {server} was slow. Its usual speed is learned afresh.",
                1000,
            )
        )
    for r in losses:
        print(clean(f"Accepted: {r.conditions.device}/{r.conditions.canary} is {r.regression}.", 1000))
    if not losses and not slow:
        print("Nothing is slower since an upgrade. To take today's speed as usual: latmond baseline reset")


@app.command()
def reset(which: Which = None, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """Forget what was learned, and learn afresh. Best done while the machine is calm."""
    folder = stored_folder(state_dir, config)
    count = len(_apply("reset", which, folder))
    print(clean(f"Forgot {count} {'baseline' if count == 1 else 'baselines'} in {folder}.", MESSAGE_LIMIT))
