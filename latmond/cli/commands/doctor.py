"""`latmond doctor`."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latmond.cli.flags import AsJson, ConfigFile, load_settings, option
from latmond.cli.state import canaries_paused, state_folder
from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean

if TYPE_CHECKING:
    from latmond.settings.load import Loaded

Capture = Annotated[
    Path | None, option("FILE", "Also save every sensor's raw inputs, without private names, to a new file.")
]
Ramp = Annotated[
    bool, typer.Option("--ramp", help="Instead, measure how long each device takes to reach full speed.")
]


def _slow_models(loaded: "Loaded") -> list[dict[str, str]]:
    """Only the running daemon knows a model's usual speed. One that cannot be asked gives no note."""
    from latmond.admin.doctor import Finding
    from latmond.cli.client import StatusClient
    from latmond.core.address import local_address
    from latmond.workbench.predict.expected import slow_model_notes

    try:
        status = StatusClient(local_address(loaded.settings.web.listen_address)).status()
        notes = list(slow_model_notes(status))
    except (InputError, LookupError, TypeError, AttributeError):  # Another program may hold the port.
        return []
    return [Finding("note", clean(cause, MESSAGE_LIMIT), fix)._asdict() for cause, fix in notes]


def _delivery(loaded: "Loaded", daemon_runs: bool) -> list[dict[str, str]]:
    """Only the running daemon knows what it could not deliver, and whether a Prometheus scrapes it."""
    from latmond.admin.doctor.notify import notify_findings
    from latmond.cli.client import StatusClient
    from latmond.core.address import local_address

    found = list(notify_findings(loaded, None))
    if daemon_runs:
        with suppress(InputError, LookupError, TypeError, AttributeError):
            status = StatusClient(local_address(loaded.settings.web.listen_address)).status()
            found = list(notify_findings(loaded, status))
    return [each._replace(cause=clean(each.cause, MESSAGE_LIMIT))._asdict() for each in found]


def doctor(
    ctx: typer.Context,
    config: ConfigFile = None,
    capture: Capture = None,
    ramp: Ramp = False,
    as_json: AsJson = False,
) -> None:
    """Try every sensor and canary once, and give any fix. Exits with 1 on a problem."""
    from rich.console import Console

    from latmond.admin.capture.file import save_capture
    from latmond.admin.doctor.ramp import measure_ramps
    from latmond.admin.doctor.report import examine
    from latmond.cli.views.doctor import render, render_ramps
    from latmond.cli.views.output import plain
    from latmond.settings.plan import sensor_options
    from latmond.store.commands import SYSTEM_FOLDER
    from latmond.store.lock import in_use

    loaded = load_settings(ctx, config)
    if capture:  # First, so that it shows the machine's own work and not the canaries'.
        save_capture(sensor_options(loaded.settings), capture)
        saved = clean(str(capture), MESSAGE_LIMIT)
        print(f"Saved {saved}. It is text: read it before you send it.", file=sys.stderr)
    state_dir = str(loaded.settings.state_dir) if "state_dir" in loaded.origins else None
    daemon_runs = False
    with suppress(InputError, OSError):
        folder = state_folder(state_dir, config)
        daemon_runs = folder == SYSTEM_FOLDER or in_use(folder)  # Only root can see the service's lock.
    with (
        canaries_paused("doctor", state_dir, config),
        Console(stderr=True).status("Reading sensors") as spinner,
    ):
        report = (measure_ramps if ramp else examine)(loaded, lambda step: spinner.update(plain(step)))
    if daemon_runs and not ramp:
        report["findings"] += _slow_models(loaded)
    if not ramp:
        findings = report["findings"] + _delivery(loaded, daemon_runs)
        report["findings"] = sorted(findings, key=lambda each: each["severity"] != "problem")
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        Console().print((render_ramps if ramp else render)(report))
    if ramp:
        raise typer.Exit(int(not report["ramps"] or any("failed" in row for row in report["ramps"])))
    raise typer.Exit(int(any(finding["severity"] == "problem" for finding in report["findings"])))
