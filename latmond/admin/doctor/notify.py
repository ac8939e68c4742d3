"""Whether anyone would be told of an alert, and what the daemon could not deliver."""

import os
from collections.abc import Iterator
from typing import Any

from latmond.admin.doctor import Finding
from latmond.core.errors import InputError
from latmond.export.delivery import failures, no_one_is_told
from latmond.model.delivery import NO_ONE_TOLD
from latmond.settings.load import Loaded
from latmond.settings.notify_files import exposed_urls


def notify_findings(loaded: Loaded, status: dict[str, Any] | None) -> Iterator[Finding]:
    """`status` is that of the running daemon, which may have other settings than this command."""
    notify = loaded.settings.notify
    for cause, fix in exposed_urls(loaded):
        yield Finding("problem", cause, fix)
    if status:
        for failure in failures(status):
            yield Finding("problem", failure, "`latmond notify test` tries each receiver now.")
    elif all(os.access(file, os.R_OK) or not os.path.exists(file) for file in notify.files):
        try:
            notify.receivers()
            notify.heartbeat()
        except InputError as error:
            yield Finding("problem", f"{error}.", "Mend that file, or remove the setting.")
    if no_one_is_told(status) if status else not (notify.url or notify.url_file):
        cause, _, fix = NO_ONE_TOLD.partition(". ")
        yield Finding("note", cause + ("." if status else ", unless a Prometheus scrapes latmond."), fix)
