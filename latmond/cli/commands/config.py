"""`latmond config check` and `latmond config show`."""

import json
from collections.abc import Iterable
from typing import Annotated

import typer

from latmond.cli import streams
from latmond.cli.flags import AsJson, ConfigFile, SettingsCommand, load_settings
from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean
from latmond.core.units import format_duration

app = typer.Typer(help="Check and show the settings.", no_args_is_help=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        streams.warn(f"warning: {warning}")


@app.command(cls=SettingsCommand)
def check(
    ctx: typer.Context,
    config: ConfigFile = None,
    # For latmond-secrets.service, which must not restart the daemon on a half-saved web config.
    keeps: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Say whether the settings are valid, without starting anything."""
    from latmond.export.http.web_config import load_web_config
    from latmond.settings.notify_files import exposed_urls
    from latmond.settings.plan import setting_warnings

    loaded = load_settings(ctx, config)
    warnings = [*setting_warnings(loaded), *map(" ".join, exposed_urls(loaded))]
    loaded.settings.notify.receivers()
    loaded.settings.notify.heartbeat()
    guards = load_web_config(loaded.settings.web.config_file).guards
    if dropped := sorted(set(keeps or ()) - guards):
        raise InputError(
            f"the web config has lost its {' and '.join(dropped)}, so the service keeps the old one;"
            " if you meant that, run `sudo latmond service install`"
        )
    warn(warnings)
    print(f"The settings are valid ({clean(str(loaded.file or 'no settings file'), MESSAGE_LIMIT)}).")


@app.command(cls=SettingsCommand)
def show(ctx: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Print each setting, its value and where that came from, and the canaries that follow."""
    from rich.console import Console

    from latmond.cli.views.output import table
    from latmond.settings.catalog import ENTRIES, TABLES
    from latmond.settings.plan import plan_canaries, plan_llms, setting_warnings

    loaded = load_settings(ctx, config)
    plan = plan_canaries(loaded)
    warn(setting_warnings(loaded))
    if as_json:
        origins = {key: loaded.origin(key) for key in [*ENTRIES, *TABLES]}
        print(json.dumps({"settings": loaded.settings.model_dump(mode="json"), "origins": origins}, indent=2))
        return
    settings = [
        (key, each.show(each.value_in(loaded.settings)), loaded.origin(key)) for key, each in ENTRIES.items()
    ]
    canaries = [(c.name, c.device, c.backend, c.model, format_duration(every)) for c, every in plan.items()]
    for llm in plan_llms(loaded):
        backend, model = "passive" if llm.passive else "llm", f"{llm.model or ''} {llm.url}"
        canaries.append((llm.name, llm.device or "", backend, model, format_duration(llm.interval)))
    console = Console()
    console.print(table(("Setting", "Value", "From"), settings))
    console.print()
    console.print(table(("Canary", "Device", "Backend", "Model", ">Interval"), canaries))
