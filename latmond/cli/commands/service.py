"""`latmond service install`, `remove` and `print`."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from latmond.cli.commands.config import warn
from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.model.delivery import NO_ONE_TOLD

app = typer.Typer(help="Install, remove or print the systemd or launchd service.", no_args_is_help=True)

User = Annotated[bool, typer.Option("--user", help="A service of your own, which needs no root.")]
RunAs = Annotated[str | None, typer.Option(metavar="USER", help="On a Mac: whose service it is.")]
Manager = Literal["systemd", "launchd"]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(describe(error)) from error


def _confirm(question: str) -> bool:
    try:
        return typer.confirm(question)
    except typer.Abort:
        raise InputError("nothing was installed") from None


def _ask_url() -> str:
    """Not an argument, which `ps`, sudo's log and the shell's history would keep."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().strip()
    try:
        return getpass.getpass("The URL to notify, such as ntfy://TOPIC (it is not shown): ").strip()
    except EOFError:
        raise InputError("nothing was installed") from None


@app.command()
def install(
    user: User = False,
    run_as: RunAs = None,
    other_users: Annotated[
        bool | None, typer.Option(help="Let it see other users' use of the GPU and NPU (CAP_SYS_PTRACE).")
    ] = None,
    server_logs: Annotated[
        bool | None, typer.Option(help="Let it read the journal, and the log files of your LLM servers.")
    ] = None,
    notify: Annotated[
        bool, typer.Option("--notify", help="Ask for a URL to tell of alerts, and keep it in a private file.")
    ] = False,
) -> None:
    """Install and start the service, or bring it up to date. Settings and state are kept."""
    from latmond.admin.service import Host, service_for
    from latmond.admin.service.next_steps import next_steps
    from latmond.admin.service.preflight import preflight
    from latmond.admin.service.receivers import add_receiver

    with _explained():
        service = service_for(Host(), user=user, run_as=run_as)
        service.check()
        file = next((each for each in service.settings_files if each.exists()), None)
        if notify:
            file = file or service.settings_files[0 if user else -1]
            kept = add_receiver(_ask_url(), file, service.secret_owner)
            print(f"The URL is kept in {kept}. To try it: {'' if user else 'sudo '}latmond notify test")
        needs = preflight(file)  # A service that runs is not replaced by one that cannot start.
        service.check_files(needs.files)
        hidden = sorted({server.name for server in service.hidden_servers()}) if other_users is None else []
        offer = f"{', '.join(hidden)} runs as another user, so latmond cannot see its use of the GPU."
        if hidden and sys.stdin.isatty():
            other_users, hidden = _confirm(f"{offer} Allow that, with CAP_SYS_PTRACE?"), []
        logs = service.hidden_logs(needs.logs) if server_logs is None else []
        logs_offer = f"latmond judges your requests from {', '.join(logs)}, which the service cannot read."
        if logs and sys.stdin.isatty():
            server_logs, logs = _confirm(f"{logs_offer} Allow that, and the whole journal?") or None, []
        if server_logs is not None:
            needs.warnings.extend(service.share_logs(needs.logs, allowed=server_logs))
        service.install(other_users, needs.files, needs.guard.guards)
    warn(needs.warnings)
    print(f"latmond is installed as {service.file}, and started.\n")
    print(*next_steps(needs.web, needs.guard, file or service.settings_files[0], service.hints), sep="\n")
    if not needs.has_receivers:
        line = NO_ONE_TOLD.replace("an alert.", "an alert, unless a Prometheus scrapes latmond.")
        print("\n" + (line.replace("sudo ", "").replace("install", "install --user") if user else line))
    if hidden:
        print(f"\n{offer}\nTo allow that: sudo latmond service install --other-users")
    if logs:
        print(f"\n{logs_offer}\nTo allow that: sudo latmond service install --server-logs")


@app.command()
def remove(
    user: User = False,
    run_as: RunAs = None,
    purge: Annotated[bool, typer.Option("--purge", help="Delete its settings, state and logs too.")] = False,
) -> None:
    """Stop and remove the service. Settings and state are kept, unless purged."""
    from latmond.admin.service import Host, service_for

    with _explained():
        gone = service_for(Host(), user=user, run_as=run_as).remove(purge)
    print("\n".join(f"Removed {path}" for path in gone) or "Nothing to remove.")
    if not purge:
        print("Settings and state are kept; --purge deletes them.")


@app.command("print")
def print_(
    user: User = False,
    run_as: RunAs = None,
    manager: Annotated[Manager | None, typer.Option(help="By default, this machine's.")] = None,
) -> None:
    """Print the file that `install` would write."""
    from latmond.admin.service import Host, service_for

    print(service_for(Host(), user=user, manager=manager, run_as=run_as).text(), end="")
