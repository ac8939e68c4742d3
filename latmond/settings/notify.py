"""The `[notify]` section. Its URLs hold tokens, so they are never shown."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BeforeValidator, SecretStr

from latmond.core.errors import InputError
from latmond.core.files import read_secret, read_text
from latmond.notify.receiver import MAX_RECEIVERS, WEBHOOK, Receiver, checked_url, scheme_of
from latmond.settings.kinds import AnyPath, Kind, Section


def _text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if not isinstance(value, str):
        raise ValueError("expected a URL in quotes")
    return value.strip()


def split_urls(value: object) -> list[str]:
    """From a list, or from text with spaces or commas between them. Raises ValueError."""
    if isinstance(value, str):
        value = re.split(r"[\s,]+(?=\w+://)", value.strip()) if value.strip() else []
    urls = [checked_url(_text(each)) for each in (value if isinstance(value, list | tuple) else [value])]
    if len(urls) > MAX_RECEIVERS:
        raise ValueError(f"at most {MAX_RECEIVERS} URLs")
    return urls


def _http_url(value: object) -> str:
    if scheme_of(url := _text(value)) not in WEBHOOK:
        raise ValueError("expected a URL that starts with http:// or https://")
    return checked_url(url)


def _page_url(value: object) -> str:
    parts = urlsplit(url := _http_url(value))
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError("expected a URL with no password, query or fragment")
    return url.rstrip("/") + "/"


def _no_url(value: object) -> object:
    if "://" in str(value):
        raise ValueError("expected the path of a file, not a URL")
    return value


def _hidden(urls: tuple[SecretStr, ...] | SecretStr) -> str:
    each = urls if isinstance(urls, tuple) else (urls,)
    return " ".join(f"{scheme_of(_text(url))}://…" for url in each)


PageUrl = Annotated[str, BeforeValidator(_page_url), Kind("URL")]
_UrlFile = Annotated[AnyPath, BeforeValidator(_no_url)]


class Notify(Section):
    url: Annotated[tuple[SecretStr, ...], BeforeValidator(split_urls), Kind("URLs", _hidden)] = ()
    """Whom to tell of alerts: a webhook, `ntfy://TOPIC`, or any URL of Apprise's. Several are allowed."""
    url_file: _UrlFile | None = None
    """A file with more of them, one on each line. A URL holds a token, so this is the safe place for it."""
    heartbeat_url: Annotated[SecretStr, BeforeValidator(_http_url), Kind("URL", _hidden)] | None = None
    """It gets a GET at the start and each minute, so that another machine notices when this one freezes."""
    heartbeat_url_file: _UrlFile | None = None
    """Or a file that holds that URL."""

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.url_file, self.heartbeat_url_file) if file]

    def receivers(self) -> list[Receiver]:
        """Raises InputError."""
        urls = [*map(_text, self.url)]
        if self.url_file:
            try:
                lines = [line.strip() for line in read_text(self.url_file).split("\n")]
                urls = split_urls([*urls, *(line for line in lines if line and not line.startswith("#"))])
            except ValueError as error:
                raise InputError(f"notify.url_file {self.url_file}: {error}") from None
        return [Receiver(f"{scheme_of(url)}-{n}", url) for n, url in enumerate(dict.fromkeys(urls), 1)]

    def heartbeat(self) -> Receiver | None:
        """Raises InputError."""
        if self.heartbeat_url:
            return Receiver("heartbeat", _text(self.heartbeat_url))
        if not (file := self.heartbeat_url_file):
            return None
        try:
            return Receiver("heartbeat", _http_url(read_secret(file, "notify.heartbeat_url_file")))
        except ValueError as error:
            raise InputError(f"notify.heartbeat_url_file {file}: {error}") from None
