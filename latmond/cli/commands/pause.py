"""`latmond pause`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from latmond.cli.flags import ConfigFile
from latmond.cli.numbers import duration
from latmond.cli.state import StateDir, stored_folder
from latmond.cli.streams import warn
from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean

LONGEST_DAYS = 30


def _resume(folder: Path) -> None:
    from latmond.store import commands

    reasons = {each.holder: each.reason for each in commands.pauses(folder, warn)}
    if reasons.pop(commands.OWNER, None) is None:
        print(clean(f"There is no pause to end in {folder}.", MESSAGE_LIMIT))
    else:
        commands.set_pause(folder, 0, "", warn=warn)
        print("The pause is over.")
    for reason in reasons.values():
        print(clean(f"The canaries are still paused, because {reason}.", MESSAGE_LIMIT))


def pause(
    length: Annotated[str, typer.Argument(metavar="DURATION", help="Such as 30m or 2h. 0 or off resumes.")],
    state_dir: StateDir = None,
    config: ConfigFile = None,
) -> None:
    """Pause the canaries for a while, and free their memory. Sensors and leak detection go on."""
    from latmond.cli.views.output import local_time
    from latmond.store import commands, lock

    seconds = 0 if length.strip().lower() == "off" else duration("DURATION", length)
    if seconds > LONGEST_DAYS * 86400:
        raise InputError(f"a pause lasts {LONGEST_DAYS} days at most; for longer, turn the canaries off")
    folder = stored_folder(state_dir, config)
    if not seconds:
        _resume(folder)
        return
    commands.require_state(folder)
    until = local_time(time.time() + seconds)
    commands.set_pause(folder, seconds, f"the owner asked for a pause until {until}", warn=warn)
    print(f"The canaries rest until {until}.")
    if not lock.in_use(folder):
        print(clean(f"No daemon is running on {folder} now.", MESSAGE_LIMIT))
