"""`latmond notify test`."""

import typer

from latmond.cli.flags import ConfigFile, SettingsCommand, load_settings
from latmond.core.errors import InputError

app = typer.Typer(help="Try the delivery of alerts.", no_args_is_help=True)


@app.command("test", cls=SettingsCommand)
def send_test(ctx: typer.Context, config: ConfigFile = None) -> None:
    """Send a message to each receiver now, and one heartbeat. Exits with 1 if any of them fails."""
    import asyncio

    from latmond.model.delivery import NO_ONE_TOLD
    from latmond.notify.trial import try_all

    settings = load_settings(ctx, config).settings
    receivers, heartbeat = settings.notify.receivers(), settings.notify.heartbeat()
    if not receivers and not heartbeat:
        raise InputError(f"notify.url is not set. {NO_ONE_TOLD}")
    errors = asyncio.run(try_all(receivers, heartbeat, settings.web.external_url))
    for name, error in errors.items():
        print(f"{name} failed: {error}." if error else f"{name} took the message.")
    raise typer.Exit(int(any(errors.values())))
