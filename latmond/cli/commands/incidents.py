"""`latmond incidents`."""

import json
import time
from typing import Annotated

import typer

from latmond.cli.flags import AsJson, ConfigFile, option
from latmond.cli.numbers import duration
from latmond.cli.state import StateDir, stored_folder
from latmond.cli.streams import warn
from latmond.core.units import format_duration, format_size
from latmond.model.records import Incident, Kind

_EVENTS = (Kind.OOM_KILL, Kind.GPU_RESET, Kind.UNCLEAN_REBOOT)


def _peak(incident: Incident) -> str | None:
    if incident.peak is None:
        return None
    if incident.kind in _EVENTS:
        return "once" if incident.peak == 1 else f"{incident.peak:.0f} times"
    return format_size(incident.peak) if incident.kind is Kind.LEAK else f"{incident.peak:.1f}x"


def _lasted(incident: Incident) -> str | None:
    if incident.ended is None:
        return "goes on"
    return format_duration(incident.ended - incident.started) if incident.ended > incident.started else None


def _account(incident: Incident) -> str:
    text, memory = incident.account, incident.memory
    if incident.kind in _EVENTS and memory.available_bytes is not None:
        text += f". Before it, {format_size(memory.available_bytes)} was available"
        if largest := [f"{name} {format_size(size)}" for name, size in memory.largest_processes.items()]:
            text += f"; largest: {', '.join(largest[:3])}"
    return text


def incidents(
    since: Annotated[str | None, option("DURATION", "Only the last 24h, 7d or so.")] = None,
    kind: Annotated[Kind | None, typer.Option(case_sensitive=False, help="Only this kind.")] = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="The most to show; 0 for all.")] = 50,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """List past and present incidents, newest first."""
    from rich.console import Console

    from latmond.cli.views.output import local_time, plain, table
    from latmond.export.status import incident_json
    from latmond.store import commands

    oldest = 0 if since is None else time.time() - duration("--since", since)
    folder = stored_folder(state_dir, config)
    found = [
        each
        for each in commands.incidents(folder, warn)
        if kind in (None, each.kind) and (each.ended is None or each.ended >= oldest)
    ]
    shown, console = found[: limit or None], Console()
    if as_json:
        print(json.dumps([incident_json(each) for each in shown], indent=2))
    elif not found:
        which = "such incidents" if since or kind else "incidents"
        console.print(plain(f"No {which} in {folder}."), soft_wrap=True)
    else:
        rows = ((local_time(i.started), _lasted(i), i.kind, i.subject, _peak(i), _account(i)) for i in shown)
        console.print(table(("<Began", ">Lasted", "<Kind", "Subject", ">Peak", "What happened"), rows))
        if len(shown) < len(found):
            console.print(f"And {len(found) - len(shown)} older ones: pass --limit 0.")
