"""A Mac's launch daemon, or with --user its launch agent."""

import os
import plistlib
import pwd
import re
import shlex
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from latmond.admin.service.host import TEMPLATE_PYTHON, Host, delete, shipped, write
from latmond.core.errors import InputError
from latmond.llm.discovery import Server

LABEL = "latmond"
_GUARDED = ("Desktop", "Documents", "Downloads")  # macOS asks for consent, which a daemon cannot give.
_STOP_TRIES, _STOP_SECONDS = 50, 0.2
_WATCH_TRIES, _WATCH_SECONDS = 25, 0.2
_ENDED = re.compile(r"last (?:exit code = \d|terminating signal = ).*")


class Launchd:
    def __init__(self, host: Host, user: bool, run_as: str | None) -> None:
        if user and run_as:
            raise InputError("--user runs latmond as yourself, so it takes no --run-as")
        self._host, self._user, self._run_as = host, user, run_as
        self._domain = f"gui/{host.uid}" if user else "system"
        self.file = host.at(f"/Library/LaunchDaemons/{LABEL}.plist")
        self._account = pwd.getpwuid(host.uid) if user else self._workload_user(run_as)
        self.secret_owner: int | None = self._account.pw_uid
        self._home = home = host.at(self._account.pw_dir)
        self._log = home / "Library/Logs/latmond/latmond.log"
        if user:
            self.file = home / f"Library/LaunchAgents/{LABEL}.plist"
        self.settings_files: tuple[Path, ...] = (
            home / ".config/latmond/latmond.toml",
            host.at("/etc/latmond/latmond.toml"),
        )
        self.hints: tuple[str, ...] = (
            f"Runs as:  {self._account.pw_name}",
            f"Log:      {self._log}",
            f"Reload:   {'' if user else 'sudo '}launchctl kill HUP {self._domain}/{LABEL}",
        )

    def _workload_user(self, name: str | None, guess: bool = True) -> pwd.struct_passwd:
        """A Mac shows a process's memory only to its own user. A reinstall keeps that user."""
        if not name:
            with suppress(OSError, ValueError, KeyError, TypeError, ExpatError):
                name = plistlib.loads(self.file.read_bytes())["UserName"]
        for server in self._host.servers() if guess and not name else []:
            with suppress(KeyError):
                return pwd.getpwuid(server.uid)
        try:
            name = name or os.environ.get("SUDO_USER")
            return pwd.getpwnam(name) if name else pwd.getpwuid(self._host.uid)
        except KeyError:
            raise InputError(f"there is no user called {name}; name one with --run-as") from None

    def text(self) -> str:
        job = plistlib.loads(shipped(f"deploy/launchd/{LABEL}.plist").read_bytes())
        home = self._account.pw_dir
        job["ProgramArguments"] = [
            self._host.python if word == TEMPLATE_PYTHON else word.replace("~", home, 1)
            for word in job["ProgramArguments"]
        ]
        job["StandardErrorPath"] = job["StandardErrorPath"].replace("~", home, 1)
        job["EnvironmentVariables"]["HOME"] = home
        if not self._user:
            job["UserName"] = self._account.pw_name
        return plistlib.dumps(job, sort_keys=False).decode()

    def check(self) -> None:
        self._host.check_rights(self._user)
        self._host.check_reach((self._home / name for name in _GUARDED), self._account.pw_uid)

    def _as_its_user(self, *command: str) -> tuple[str, ...]:
        return command if self._user else ("sudo", "-u", self._account.pw_name, *command)

    def check_files(self, files: Iterable[Path]) -> None:
        name = self._account.pw_name
        for file in files:
            if self._host.run(self._as_its_user("test", "-r", str(file)))[0]:
                quoted = shlex.quote(str(file))
                raise InputError(
                    f"the service runs as {name}, who cannot read {file}. Keep it in a folder that {name}"
                    f" can open, and give it to them: sudo chown {name} {quoted}; sudo chmod 600 {quoted}"
                )

    def hidden_servers(self) -> list[Server]:
        return []

    def hidden_logs(self, named: Iterable[str]) -> list[str]:
        return []

    def share_logs(self, named: Iterable[str], *, allowed: bool) -> list[str]:
        raise InputError("--server-logs is for systemd; on a Mac, the service reads its user's logs anyway")

    def _stop(self) -> None:
        """`bootout` returns before the job is gone, and until then `bootstrap` fails."""
        target = f"{self._domain}/{LABEL}"
        self._host.run(["launchctl", "bootout", target])
        for _ in range(_STOP_TRIES):
            if self._host.run(["launchctl", "print", target])[0]:
                return
            time.sleep(_STOP_SECONDS)
        raise InputError(f"launchd does not stop {target}")

    def _watch_start(self) -> str | None:
        """Why it does not run. launchd knows no readiness, so the job has to outlive its first seconds."""
        for _ in range(_WATCH_TRIES):
            time.sleep(_WATCH_SECONDS)
            _, report = self._host.run(["launchctl", "print", f"{self._domain}/{LABEL}"])
            if ended := _ENDED.search(report):
                return ended[0]
        return None if "state = running" in report else "launchd has not run it"

    def _log_lines(self) -> list[str]:
        with suppress(OSError):
            if self._log.is_file():
                return self._log.read_text(errors="replace").splitlines()
        return []

    def install(
        self, other_users: bool | None, files: Iterable[Path] = (), guards: Collection[str] = ()
    ) -> None:
        if other_users:
            raise InputError("--other-users is for systemd; on a Mac, use --run-as with the workload's user")
        # launchd opens the log before it starts the daemon, and the user must own the folder to rotate it.
        self._host.must(*self._as_its_user("mkdir", "-p", str(self._log.parent)))
        self._stop()
        write(self.file, self.text())
        self._host.must("launchctl", "enable", f"{self._domain}/{LABEL}")
        before = self._log_lines()
        self._host.must("launchctl", "bootstrap", self._domain, str(self.file))
        if failure := self._watch_start():
            self._stop()  # Or launchd would try again for ever.
            if (lines := self._log_lines()) and lines != before:
                failure = lines[-1]
            raise InputError(f"the service is installed, but does not start: {failure} (see {self._log})")

    def remove(self, purge: bool) -> list[Path]:
        self._host.check_rights(self._user)
        self._stop()
        folders = (".config", "Library/Application Support", "Library/Logs")
        # Whoever runs an LLM server now may never have been the service's user.
        owner = self._account if self._user else self._workload_user(self._run_as, guess=False)
        data = [self._host.at(owner.pw_dir) / folder / "latmond" for folder in folders]
        data += [] if self._user else [self._host.at("/etc/latmond")]
        return delete([self.file, *(data if purge else [])])
