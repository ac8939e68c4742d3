"""Which state directory a command works on."""

from pathlib import Path
from typing import Annotated

from latmond.cli.flags import option

StateDir = Annotated[str | None, option("PATH", "By default the settings', or the system service's.")]


def state_folder(given: str | None, config: Path | None) -> Path:
    from latmond.settings.load import load
    from latmond.store.commands import folder_in_force

    loaded = load(config, None if given is None else {"state_dir": given}, only=["state_dir"])
    folder = loaded.settings.state_dir
    return folder if "state_dir" in loaded.origins else folder_in_force(folder)


def stored_folder(given: str | None, config: Path | None) -> Path:
    """For a command about what is stored, where a mistyped --state-dir must not read as "all is well"."""
    from latmond.store.commands import require_state

    folder = state_folder(given, config)
    if given is not None:
        require_state(folder)
    return folder
