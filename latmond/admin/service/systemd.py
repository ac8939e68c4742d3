"""The system unit and the user unit."""

import grp
import os
import re
import stat
from collections.abc import Collection, Iterable
from pathlib import Path

from latmond.admin.service.host import TEMPLATE_PYTHON, Host, delete, shipped, write
from latmond.admin.service.server_logs import server_logs
from latmond.core.errors import InputError
from latmond.core.files import ABSENT, credential_name
from latmond.llm.discovery import Server
from latmond.llm.target import JOURNAL
from latmond.settings.model import user_folder

UNIT = "latmond.service"
DROP_IN = "other-users.conf"
_LOGS_DROP_IN = "server-logs.conf"
_SECRETS_DROP_IN, _WATCH, _RESTART = "secrets.conf", "latmond-secrets.path", "latmond-secrets.service"
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_SYSTEM_DATA = ("/etc/latmond", *(f"/var/{k}/{p}latmond" for k in ("lib", "cache") for p in ("", "private/")))


def _quoted(program: str) -> str:
    if re.search(r"""["'\\$\x00-\x1f]""", program):
        raise InputError(
            f"systemd cannot run a program whose path has a quote, a backslash or a $: {program}"
        )
    program = program.replace("%", "%%")
    return f'"{program}"' if " " in program else program


def _in_unit(file: Path) -> str:
    """systemd takes no `..`. A last link stays, since a renewal may point it elsewhere."""
    text = str(file.parent.resolve() / file.name if ".." in file.parts else file)
    if "\\" in text or not text.isprintable():
        raise InputError(f"systemd cannot pass on a file whose path has a backslash or a line break: {file}")
    return text.replace("%", "%%")


def _is_plain(file: Path) -> bool:
    """Another user chooses the path of a log, so it may be no link, and hold nothing that systemd expands."""
    return bool(re.fullmatch(r"[\w /.+@=,-]+", str(file))) and file.is_file() and file.resolve() == file


def _existing_groups(line: re.Match[str]) -> str:
    """systemd refuses to start a unit that names a group which the host lacks."""
    present = {group.gr_name for group in grp.getgrall()}
    return "SupplementaryGroups=" + " ".join(name for name in line[1].split() if name in present)


class Systemd:
    def __init__(self, host: Host, user: bool) -> None:
        self._host, self._user = host, user
        self.secret_owner: int | None = None
        self._scope = ("--user",) if user else ()
        own = user_folder("XDG_CONFIG_HOME", "~/.config")
        self.file = (own.parent / "systemd/user" if user else host.at("/etc/systemd/system")) / UNIT
        self._drop_ins = self.file.with_name(f"{UNIT}.d")
        self._secret_units = (
            self._drop_ins / _SECRETS_DROP_IN,
            self.file.with_name(_WATCH),
            self.file.with_name(_RESTART),
        )
        shared = host.at("/etc/latmond/latmond.toml")
        self.settings_files: tuple[Path, ...] = (own / "latmond.toml", shared) if user else (shared,)
        self._data = (
            (own, user_folder("XDG_STATE_HOME", "~/.local/state"))
            if user
            else tuple(map(host.at, _SYSTEM_DATA))
        )
        self.hints: tuple[str, ...] = (
            f"Log:      journalctl {'--user ' if user else ''}-u latmond",
            f"Reload:   {'systemctl --user' if user else 'sudo systemctl'} reload latmond",
            *(["To keep it running after you log out: loginctl enable-linger"] if user else []),
        )

    def _template(self, name: str) -> str:
        return shipped(f"systemd/{name}").read_text().replace(TEMPLATE_PYTHON, _quoted(self._host.python))

    def text(self) -> str:
        text = self._template(f"user/{UNIT}" if self._user else UNIT)
        return re.sub(r"(?m)^SupplementaryGroups=(.*)$", _existing_groups, text)

    @property
    def _booted(self) -> bool:
        return self._host.at("/run/systemd/system").is_dir()

    def check(self) -> None:
        if not self._booted:
            raise InputError("systemd is not running here; start `latmond run` from your own service manager")
        self._host.check_rights(self._user)
        if not self._user:
            self._host.check_reach(map(self._host.at, _HIDDEN), None)

    def check_files(self, files: Iterable[Path]) -> None:
        self._secret_texts(files, ())

    def _secret_texts(self, files: Iterable[Path], guards: Collection[str]) -> dict[Path, str]:
        """The units that give the confined service a copy of each file that it cannot read."""
        hidden = [self._host.at(folder) for folder in _HIDDEN]
        private = [file for file in dict.fromkeys(files) if self._host.is_private(file, hidden)]
        if self._user or not private:
            return {}
        drop_in, watch, restart = (self._template(path.name) for path in self._secret_units)
        for file in private:
            name, absent = credential_name(file), ABSENT.decode().encode("unicode_escape").decode()
            drop_in += f"LoadCredential={name}:{_in_unit(file)}\nSetCredential={name}:{absent}\n"
            watch += f"PathChanged={_in_unit(file)}\n"
            if file.is_symlink():  # Pointing it elsewhere, as certbot does, changes only its folder.
                watch += f"PathChanged={os.path.dirname(_in_unit(file))}\n"
        restart = restart.replace(
            "config check", "config check" + "".join(f" --keeps {each}" for each in sorted(guards))
        )
        return dict(zip(self._secret_units, (drop_in, watch, restart), strict=True))

    def hidden_servers(self) -> list[Server]:
        return [] if self._user or (self._drop_ins / DROP_IN).exists() else self._host.servers()

    def _logs(self, named: Iterable[str]) -> dict[str, str]:
        """Each log that the service cannot read, with the drop-in's line that lets it."""
        hidden, lines = [self._host.at(folder) for folder in _HIDDEN], {}
        for log in server_logs(named, self._host.servers(), self._host.at("/proc")):
            file = Path(log)
            if log.startswith(JOURNAL):
                lines[log] = "SupplementaryGroups=systemd-journal\n"
            elif _is_plain(file) and self._host.is_private(file, hidden):
                lines[log] = f'BindReadOnlyPaths="-{log}"\n'
        return lines

    def _shared_logs(self) -> str:
        file = self._drop_ins / _LOGS_DROP_IN
        return file.read_text() if file.exists() else ""

    def hidden_logs(self, named: Iterable[str]) -> list[str]:
        shared = self._shared_logs()
        return [] if self._user else [log for log, line in self._logs(named).items() if line not in shared]

    def share_logs(self, named: Iterable[str], *, allowed: bool) -> list[str]:
        if self._user:
            raise InputError("--server-logs takes the system's service: a user's own reads that user's logs")
        if not allowed:
            delete([self._drop_ins / _LOGS_DROP_IN])
            return []
        text, logs = self._shared_logs() or shipped(f"systemd/{_LOGS_DROP_IN}").read_text(), self._logs(named)
        write(
            self._drop_ins / _LOGS_DROP_IN, text + "".join(line for line in logs.values() if line not in text)
        )
        return [
            f"Only its owner may read {log}, so the service still cannot. To allow that: chmod o+r '{log}'"
            for log in logs
            if not log.startswith(JOURNAL) and not os.stat(log).st_mode & stat.S_IROTH
        ]

    def _systemctl(self, *arguments: str) -> None:
        self._host.must("systemctl", *self._scope, *arguments)

    def install(
        self, other_users: bool | None, files: Iterable[Path] = (), guards: Collection[str] = ()
    ) -> None:
        if other_users and self._user:
            raise InputError("--other-users takes the system's service: a user's own cannot have that right")
        texts = {self.file: self.text(), **self._secret_texts(files, guards)}
        if self.file.with_name(_WATCH).exists():
            self._systemctl("stop", _WATCH)
        delete(path for path in self._secret_units if path not in texts)
        for path, text in texts.items():
            write(path, text)
        if other_users:
            write(self._drop_ins / DROP_IN, shipped(f"systemd/{DROP_IN}").read_text())
        elif other_users is not None:
            delete([self._drop_ins / DROP_IN])
        self._systemctl("daemon-reload")
        self._systemctl("enable", UNIT)
        if self._host.run(["systemctl", *self._scope, "restart", UNIT])[0]:
            _, log = self._host.run(
                ["journalctl", *self._scope, "-t", "latmond", "-n", "1", "-o", "cat", "-q"]
            )
            raise InputError(f"the service is installed, but does not start: {log or 'see its journal'}")

    def remove(self, purge: bool) -> list[Path]:
        self._host.check_rights(self._user)
        if self._booted and os.path.lexists(self.file):
            self._systemctl("disable", "--now", UNIT)
        gone = delete([self.file, *self._secret_units, *([self._drop_ins, *self._data] if purge else [])])
        if self._booted:
            self._systemctl("daemon-reload")
            self._host.run(["systemctl", *self._scope, "reset-failed", UNIT, _RESTART])
        return gone
