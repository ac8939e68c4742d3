"""`latmond status`."""

import getpass
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from latmond.cli.flags import AsJson, ConfigFile, option
from latmond.cli.streams import warn
from latmond.core.errors import InputError

WATCH_SECONDS = 2.0

_URL_HELP = "The daemon. By default, where the settings make it listen."
Url = Annotated[str | None, option("URL", _URL_HELP, "--url", envvar="LATMOND_URL")]


def _file(meaning: str) -> Any:
    return option("FILE", meaning, readable=False)


def _local_url(config: Path | None) -> str:
    from latmond.core.address import local_address
    from latmond.export.http.web_config import wants_tls
    from latmond.settings.load import load

    loaded = load(config, only=["web"])
    for warning in loaded.warnings:
        warn(warning)
    web = loaded.settings.web
    address = local_address(web.listen_address)
    return f"https://{address}" if wants_tls(web.config_file) else address


def _login(user: str | None, password_file: Path | None) -> str | None:
    from latmond.core.files import read_secret

    if not user and not password_file:
        return None
    if user and password_file:
        return f"{user}:{read_secret(password_file, '--password-file')}"
    if user and sys.stdin.isatty():
        return f"{user}:{getpass.getpass(f'Password for {user}: ')}"
    raise InputError("--user and --password-file go together")


def _statuses(fetch: Callable[[], dict[str, Any]]) -> Iterator[dict[str, Any] | InputError]:
    """Only the first fetch may fail the command. Later, the daemon may only be restarting."""
    yield fetch()
    while True:
        time.sleep(WATCH_SECONDS)
        try:
            yield fetch()
        except InputError as error:
            yield error


def _watch_json(fetch: Callable[[], dict[str, Any]]) -> None:
    answering = True
    for found in _statuses(fetch):
        if isinstance(found, dict):
            print(json.dumps(found), flush=True)
        elif answering:
            warn(f"still watching, but {found}")
        answering = isinstance(found, dict)


def _watch_table(fetch: Callable[[], dict[str, Any]]) -> None:
    from rich.live import Live

    from latmond.cli.views.output import plain
    from latmond.cli.views.status import render

    views = (render(found) if isinstance(found, dict) else plain(found, "red") for found in _statuses(fetch))
    with Live(first := next(views), auto_refresh=False) as live:
        for view in itertools.chain([first], views):
            live.update(view, refresh=True)
            if not live.console.is_terminal:  # There, Live would print nothing until the end.
                live.console.print(view, "")


def status(
    url: Url = None,
    config: ConfigFile = None,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every 2 s until Ctrl-C.")] = False,
    as_json: AsJson = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="For basic authentication.")] = None,
    password_file: Annotated[Path | None, _file("Its password. Without one, it is asked for.")] = None,
    ca_file: Annotated[Path | None, _file("The certificate, or its authority, to trust.")] = None,
    cert_file: Annotated[Path | None, _file("A client certificate.")] = None,
    key_file: Annotated[Path | None, _file("Its key, if that is in another file.")] = None,
) -> None:
    """Ask a running daemon for its verdict. Exits with 1 on a finding, such as a leak or a slowdown."""
    from rich.console import Console

    from latmond.cli.client import StatusClient, tls_context
    from latmond.cli.views.status import render

    tls = tls_context(ca_file, cert_file, key_file) if ca_file or cert_file or key_file else None
    fetch = StatusClient(url or _local_url(config), tls, _login(user, password_file)).status
    if watch:
        (_watch_json if as_json else _watch_table)(fetch)
    found = fetch()
    view = render(found)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        Console().print(view)
    raise typer.Exit(1 if found["verdict"].get("finding") else 0)
