"""`latmond doctor`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from latmond.cli.flags import AsJson, ConfigFile, load_settings, option
from latmond.cli.state import canaries_paused
from latmond.core.text import MESSAGE_LIMIT, clean

Capture = Annotated[
    Path | None, option("FILE", "Also save every sensor's raw inputs, without private names, to a new file.")
]
Ramp = Annotated[
    bool, typer.Option("--ramp", help="Instead, measure how long each device takes to reach full speed.")
]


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

    loaded = load_settings(ctx, config)
    if capture:  # First, so that it shows the machine's own work and not the canaries'.
        save_capture(sensor_options(loaded.settings), capture)
        saved = clean(str(capture), MESSAGE_LIMIT)
        print(f"Saved {saved}. It is text: read it before you send it.", file=sys.stderr)
    state_dir = str(loaded.settings.state_dir) if "state_dir" in loaded.origins else None
    with (
        canaries_paused("doctor", state_dir, config),
        Console(stderr=True).status("Reading sensors") as spinner,
    ):
        report = (measure_ramps if ramp else examine)(loaded, lambda step: spinner.update(plain(step)))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        Console().print((render_ramps if ramp else render)(report))
    if ramp:
        raise typer.Exit(int(not report["ramps"] or any("failed" in row for row in report["ramps"])))
    raise typer.Exit(int(any(finding["severity"] == "problem" for finding in report["findings"])))
