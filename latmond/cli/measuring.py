"""What surrounds a measurement: the daemon's pause, a scratch folder and the progress bar."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from latmond.cli.state import state_folder
from latmond.cli.streams import warn
from latmond.core.errors import InputError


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
