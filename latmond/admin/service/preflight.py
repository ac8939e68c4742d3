"""Checks the service's settings before anything is installed, and lists the files that they name."""

from dataclasses import dataclass
from pathlib import Path

from latmond.core.errors import InputError
from latmond.export.http.web_config import WebConfig, load_web_config
from latmond.settings.load import load
from latmond.settings.model import Web
from latmond.settings.notify_files import exposed_urls
from latmond.settings.plan import missing_files


@dataclass(frozen=True)
class ServiceNeeds:
    web: Web
    guard: WebConfig
    files: list[Path]
    """The settings, and each key, certificate, web config and file of URLs."""
    warnings: list[str]
    logs: tuple[str, ...] = ()
    """Those of LLM servers that the settings name."""
    has_receivers: bool = False


def preflight(settings_file: Path | None) -> ServiceNeeds:
    if not settings_file:
        return ServiceNeeds(Web(), WebConfig(), [], [])
    loaded = load(settings_file, environ={})
    settings, warnings = loaded.settings, list(missing_files(loaded))
    guard = load_web_config(settings.web.config_file)
    files = [settings_file, *guard.stamps, *settings.notify.files]
    receivers, _ = settings.notify.receivers(), settings.notify.heartbeat()
    if exposed := next(exposed_urls(loaded), None):
        raise InputError(" ".join(exposed))
    for server in (settings.llm, *settings.llms):
        if server.api_key_file:
            if why := server.target().key_error:
                raise InputError(f"{why}. Put the server's key in that file, or remove the setting")
            files.append(server.api_key_file)
        elif server.api_key_env:  # The service's environment is not this command's.
            warnings.append(
                f"The service does not get your shell's variables. Unless you set the key of {server.url}"
                " in the service's own environment, put it in a file and name that as api_key_file."
            )
    logs = tuple(server.log for server in (settings.llm, *settings.llms) if server.log)
    return ServiceNeeds(settings.web, guard, files, warnings, logs, bool(receivers))
