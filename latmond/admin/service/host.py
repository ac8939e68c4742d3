"""The few things that installing asks of the machine, and the files that it installs."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import latmond
from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.llm.discovery import Server, local_servers

TEMPLATE_PYTHON = "/opt/latmond/bin/python"
_PACKAGE = Path(latmond.__file__).parent
_COMMAND_SECONDS = 120


def shipped(name: str) -> Path:
    """A file of the repository. The wheel carries its own copy."""
    return (_PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent) / name


def _run(command: Sequence[str]) -> tuple[int, str]:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_COMMAND_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"`{' '.join(command)}` failed: {describe(error)}") from error
    return done.returncode, (done.stdout + done.stderr).strip()


@dataclass(frozen=True)
class Host:
    """The machine to install on. Tests give it a root and commands of their own."""

    root: Path = Path("/")
    run: Callable[[Sequence[str]], tuple[int, str]] = _run
    servers: Callable[[], list[Server]] = local_servers
    uid: int = field(default_factory=os.geteuid)
    python: str = sys.executable
    program: tuple[Path, ...] = (Path(sys.executable), _PACKAGE, Path(os.__file__).parent)
    """All that the service must be able to read."""

    def at(self, path: str | Path) -> Path:
        return self.root / Path(path).relative_to("/")

    def must(self, *command: str) -> None:
        status, output = self.run(command)
        if status:
            raise InputError(f"`{' '.join(command)}` failed: {output}")

    def check_rights(self, user: bool) -> None:
        if not user and self.uid:
            raise InputError("the system's service takes root: use sudo, or pass --user for one of your own")
        if user and not self.uid and os.environ.get("SUDO_USER", "root") != "root":
            raise InputError("with sudo, --user would mean root's own service: run latmond without sudo")

    def check_reach(self, hidden: Iterable[Path], uid: int | None) -> None:
        """Refuse a program that `uid` cannot reach, or that lies in a folder hidden from the service."""
        paths = [each for path in self.program for each in (path, path.resolve())]
        blocked = [folder for folder in hidden if any(path.is_relative_to(folder) for path in paths)]
        for part in dict.fromkeys(part for path in paths for part in (*reversed(path.parents), path)):
            status = part.stat()
            if status.st_uid != uid and uid != 0 and not status.st_mode & stat.S_IXOTH:
                blocked.append(part)
        if blocked:
            raise InputError(
                f"latmond or its Python lies in {blocked[0]}, which the service cannot read. Run"
                " `make install` in the clone, with PYTHON= naming a Python outside any home directory,"
                " or pass --user"
            )

    def is_private(self, file: Path, hidden: Iterable[Path]) -> bool:
        """Whether it is closed to a user who has no rights of their own, and cannot see `hidden`."""
        paths = file, file.resolve()
        folders = {folder for path in paths for folder in path.parents if folder.is_relative_to(self.root)}
        return (
            not file.stat().st_mode & stat.S_IROTH
            or any(not folder.stat().st_mode & stat.S_IXOTH for folder in folders)
            or not folders.isdisjoint(hidden)
        )


def write(path: Path, text: str) -> None:
    """Whole or not at all, and readable whatever the umask."""
    mask = os.umask(0o022)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text)
        draft.replace(path)
    finally:
        os.umask(mask)


def delete(paths: Iterable[Path]) -> list[Path]:
    """Returns the paths that existed. Of a link, only the link itself is deleted."""
    found = [path for path in paths if os.path.lexists(path)]
    for path in found:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return found


class Service(Protocol):
    file: Path
    settings_files: tuple[Path, ...]
    """Where the service looks for its settings, in order."""
    hints: tuple[str, ...]
    secret_owner: int | None
    """The user who must own a private file for the service to read it. None if any may."""

    def text(self) -> str: ...

    def check(self) -> None:
        """Raises InputError unless `install` can work."""

    def check_files(self, files: Iterable[Path]) -> None:
        """Raises InputError for settings or keys that the service can neither read nor be given."""

    def hidden_servers(self) -> list[Server]:
        """LLM servers whose use of the GPU takes `other_users` to see."""

    def hidden_logs(self, named: Iterable[str]) -> list[str]:
        """Logs of LLM servers that the service cannot read, and has not been given."""

    def share_logs(self, named: Iterable[str], *, allowed: bool) -> list[str]:
        """Gives it those logs from its next start, or takes them back. Returns warnings."""

    def install(
        self, other_users: bool | None, files: Iterable[Path] = (), guards: Collection[str] = ()
    ) -> None:
        """Install and start it, with access to `files`.

        `other_users` of None keeps the earlier choice. `guards` are the web config's protections.
        """

    def remove(self, purge: bool) -> list[Path]:
        """Returns what it deleted."""
