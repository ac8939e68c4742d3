"""An LLM server that latmond watches, and what looking at it and probing it give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import urlsplit

from latmond.core.address import is_loopback
from latmond.core.probes import Canary

BACKEND = "llm"
REMOTE = "remote"
"""The device of a server on another machine."""
UNUSED = "nobody has used the model since the last probe, and another would keep it from expiring"
PARTS = ("first-token", "per-token")


class LlmReason(StrEnum):
    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"
    UNAUTHORIZED = "unauthorized"
    REDIRECT = "redirect"
    OVERLOADED = "overloaded"
    SERVER_ERROR = "server_error"
    BAD_REPLY = "bad_reply"
    TOO_LARGE = "too_large"


class LlmError(Exception):
    def __init__(self, reason: LlmReason, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.reason, self.status = reason, status


class LlmState(StrEnum):
    """What a server says of itself. None of these means healthy: a hung server still answers."""

    UNREACHABLE = "unreachable"
    REACHABLE = "reachable"
    """It does not say what is loaded."""
    UNLOADED = "unloaded"
    LOADING = "loading"
    SLEEPING = "sleeping"
    LOADED = "loaded"
    FULL = "full"


class LlmMode(StrEnum):
    AUTO = "auto"
    ACTIVE = "active"
    PASSIVE = "passive"


@dataclass(frozen=True)
class LlmTarget:
    name: str
    url: str
    model: str | None = None
    mode: LlmMode = LlmMode.AUTO
    interval: float = 60.0
    timeout: float = 30.0
    tokens: int = 32
    device: str | None = None
    idle_timeout: float | None = None
    num_ctx: int | None = None
    api_key: str | None = field(default=None, repr=False)
    key_error: str | None = None
    """Why its key could not be read."""

    @property
    def passive(self) -> bool:
        return self.mode is LlmMode.PASSIVE

    @property
    def local(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")

    @property
    def canaries(self) -> tuple[Canary, ...]:
        """One for each of PARTS."""
        device = self.device or ("cpu" if self.local else REMOTE)
        return (
            ()
            if self.passive
            else tuple(Canary(f"{self.name}-{p}", BACKEND, device, self.url) for p in PARTS)
        )


@dataclass(frozen=True)
class LoadedModel:
    name: str
    """As the server writes it, and so not yet fit for a label."""
    memory_bytes: float | None = None
    gpu_ratio: float | None = None
    device: str | None = None
    chats: bool = True
    full: bool = False
    context: int | None = None
    expires: float | None = None
    idle_timeout: float | None = None


@dataclass(frozen=True)
class Look:
    """What a server tells without being disturbed."""

    kind: str
    state: LlmState
    version: str = ""
    models: tuple[LoadedModel, ...] = ()
    running: float | None = None
    waiting: float | None = None
    traffic: Mapping[str, float] = field(default_factory=dict)
    """Tokens a second of other people's requests, by phase."""
    chosen: LoadedModel | None = None
    """The model that may be probed now."""
    why_not: str = ""


@dataclass(frozen=True)
class Completion:
    first_token_seconds: float
    seconds: float
    tokens: int
    streamed_tokens_per_second: float | None
    """By our own clock."""
    decode_tokens_per_second: float | None
    """By the server's, where it gives it."""
    prefill_tokens_per_second: float | None
    queued_seconds: float | None = None
    load_seconds: float | None = None
    spent: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The server's count of tokens and seconds, by phase."""
