"""`latmond demo`."""

import signal
import sys
import time
from typing import Annotated

import typer

_STYLES = {
    "stage": "bold",
    "note": "dim",
    "healthy": "green",
    "busy": "blue",
    "saturated": "red",
    "failing": "red",
    "leak": "yellow",
}


def demo(
    fast: Annotated[bool, typer.Option("--fast", help="Take about a minute, with no time to look.")] = False,
) -> None:
    """Watch latmond catch a load, a leak and a lost cache. Takes about 4 minutes. Exits with 1 on a miss."""
    from rich.console import Console

    from latmond.admin.demo.children import DemoError
    from latmond.admin.demo.stages import FAST, USUAL, run
    from latmond.cli.state import canaries_paused
    from latmond.cli.views.output import plain

    console, began = Console(soft_wrap=True), time.monotonic()

    def say(kind: str, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - began), 60)
        stamp = f"\n{minutes}:{seconds:02} " if kind == "stage" else f"{minutes}:{seconds:02}     "
        console.print(stamp, plain(text, _STYLES.get(kind, "")), highlight=False)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        with canaries_paused("demo"):
            run(FAST if fast else USUAL, say)
    except DemoError as error:
        say("failing", str(error))
        raise typer.Exit(1) from error
