"""Someone to tell, as a URL names them. The URL holds a token, so no error here quotes it."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

MAX_RECEIVERS = 8
URL_LIMIT = 2000
WEBHOOK, NTFY = ("http", "https"), ("ntfy", "ntfys")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]{0,19})://")
_NTFY_FORM = "expected ntfy://TOPIC, or ntfys://HOST/TOPIC with at most a login or ?token="


class DeliveryError(Exception):
    """Its message is safe to show."""

    def __init__(self, why: str, retry_after: float = 0.0, *, final: bool = False) -> None:
        """`final` means that the receiver will never take this message."""
        super().__init__(why)
        self.retry_after, self.final = retry_after, final


@dataclass(frozen=True)
class Receiver:
    name: str
    url: str = field(repr=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.url.encode()).hexdigest()[:16]


@dataclass(frozen=True, repr=False)
class NtfyTopic:
    server: str
    topic: str
    headers: dict[str, str]


def scheme_of(url: str) -> str:
    return found[1].lower() if (found := _SCHEME.match(url)) else ""


def _parts(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise ValueError("the URL's host or port is not valid; in a password, write / ? # as %2F %3F %23")


def ntfy_topic(url: str) -> NtfyTopic:
    """Reads the forms that Apprise documents. Raises ValueError."""
    parts = _parts(url)
    host, topic, query = parts.netloc.rpartition("@")[2], parts.path.strip("/"), parse_qs(parts.query)
    if not topic and "@" not in parts.netloc:  # A login is never sent to a server that was not named.
        host, topic = "ntfy.sh", host
    if not re.fullmatch(r"[\w-]{1,64}", topic, re.ASCII) or query.keys() - {"token"}:
        raise ValueError(_NTFY_FORM)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    headers = {}
    if token := query.get("token", ["" if password else user])[0]:
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError(_NTFY_FORM)
        headers["Authorization"] = f"Bearer {token}"
    elif password:
        headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    secure = parts.scheme == "ntfys" or host.lower() == "ntfy.sh"
    return NtfyTopic(f"{'https' if secure else 'http'}://{host}/", topic, headers)


def checked_url(url: str) -> str:
    """Raises ValueError. Whether Apprise knows any other scheme shows only on sending."""
    if not (scheme := scheme_of(url)) or not url.isprintable() or " " in url:
        raise ValueError("expected a URL with no spaces, such as ntfy://TOPIC or https://HOST/PATH")
    if len(url) > URL_LIMIT:
        raise ValueError(f"a URL may have at most {URL_LIMIT} characters")
    if scheme in WEBHOOK:
        _parts(url)
    elif scheme in NTFY:
        ntfy_topic(url)
    return url
