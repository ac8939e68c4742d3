"""The state directory that a command works on, and the pause of its daemon during a measurement."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from latmond.cli.flags import option
from latmond.cli.streams import warn
from latmond.core.errors import InputError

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


@contextmanager
def canaries_paused(command: str, state_dir: str | None = None, config: Path | None = None) -> Iterator[None]:
    """Pauses a local daemon's canaries, so that they and a command's own load do not disturb each other."""
    from latmond.store.commands import paused
    from latmond.store.database import StoreError

    with ExitStack() as stack:
        try:
            stack.enter_context(paused(state_folder(state_dir, config), f"`latmond {command}` is measuring"))
        except (StoreError, InputError) as error:
            warn(f"the daemon's canaries go on, and may disturb this: {error}")
        yield


@contextmanager
def measuring(
    command: str, state_dir: str | None, config: Path | None
) -> Iterator[tuple[Path, Callable[[str, float], None]]]:
    """Pauses a local daemon's canaries. Gives a scratch folder, and a function that shows progress."""
    from tempfile import TemporaryDirectory

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    # Drawn only between runs, since a thread that draws would compete with them.
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("loading", total=1)
    with canaries_paused(command, state_dir, config), ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="latmond-")))
        if console.is_terminal:
            stack.enter_context(bar)
        yield scratch, lambda name, done: bar.update(task, description=name, completed=done, refresh=True)
