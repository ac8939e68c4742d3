"""An LLM server as the settings give it, or as it was discovered."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from latmond.core.address import is_this_machine
from latmond.core.text import clean
from latmond.model.devices import CPU, REMOTE
from latmond.model.llm import BACKEND, PARTS, LlmMode, LoadedModel, PlannedServer
from latmond.model.probes import Canary, Probe, digest, recipes

JOURNAL = "journal:"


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
    """Infinite if the owner says that it never unloads a model or sleeps."""
    num_ctx: int | None = None
    api_key: str | None = field(default=None, repr=False)
    key_error: str | None = None
    """Why its key could not be read."""
    log: str | None = None
    """A file, or `journal:UNIT`."""
    discovered: bool = False
    """The settings give no URL for it. `url` is empty while no process is known to serve it."""

    @classmethod
    def found(cls, name: str, url: str, interval: float, log: str | None = None) -> "LlmTarget":
        return cls(name, url, mode=LlmMode.PASSIVE, interval=interval, log=log, discovered=True)

    @property
    def _identity(self) -> str:
        """A discovered server stays the same one when it comes back at another address."""
        return self.name if self.discovered else self.url

    @property
    def passive(self) -> bool:
        return self.mode is LlmMode.PASSIVE

    @property
    def local(self) -> bool:
        return self.discovered or is_this_machine(urlsplit(self.url).hostname or "")

    @property
    def canaries(self) -> tuple[Canary, ...]:
        """One for each of PARTS. A passive server has just one, which shows only while the server is down."""
        device = self.device or (CPU if self.local else REMOTE)
        parts = ("server",) if self.passive else PARTS
        return tuple(Canary(f"{self.name}-{part}", BACKEND, device, self._identity) for part in parts)

    def planned(self) -> PlannedServer:
        canaries = tuple(replace(canary.planned(), only_failures=self.passive) for canary in self.canaries)
        request = digest(self._identity, self.model, self.tokens)
        return PlannedServer(
            self.name,
            self.mode,
            self.local,
            self.interval,
            self.timeout,
            self.device,
            canaries,
            request,
            self.discovered,
        )

    def recipes(self, model: LoadedModel, device_models: Iterable[str]) -> dict[str, str]:
        variant = f"{clean(model.name)}, {self.tokens} tokens"
        return recipes(self.canaries[0], Probe(0, None, 0, ""), device_models, variant)
