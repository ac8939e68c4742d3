"""The `[llm]` section, and one `[[llms]]` table."""

import os
import re
from dataclasses import replace
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from latmond.core.errors import InputError
from latmond.core.files import read_secret
from latmond.llm.target import JOURNAL, LlmTarget
from latmond.model.llm import LlmMode
from latmond.settings.canary import Device
from latmond.settings.kinds import (
    AnyCase,
    AnyPath,
    Duration,
    DurationOrNever,
    Kind,
    Label,
    Section,
    Switch,
    read_path,
    whole,
)

API_KEY_VARIABLE = "LATMOND_LLM_API_KEY"
_ROUTES = re.compile(r"(/api)?(/v1(/chat/completions|/models)?)?$|/api/(generate|chat)$")


def base_url(text: str) -> str:
    """Without the routes that people copy along with it."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not text.isprintable() or " " in text:
        raise ValueError("expected a URL such as http://127.0.0.1:8080")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("expected a URL with no password or query; a key goes in `api_key_file`")
    return f"{parts.scheme}://{parts.netloc}{_ROUTES.sub('', parts.path.rstrip('/'))}"


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise ValueError("expected the name of a variable, not the key itself")
    return name


def _log(value: object, info: ValidationInfo) -> str:
    if not (isinstance(value, str) and value.startswith(JOURNAL)):
        return str(read_path(value, info))
    if not re.fullmatch(r"\w[\w:.@\\-]{0,254}", value.removeprefix(JOURNAL), re.ASCII):
        raise ValueError("expected the name of a unit, as in journal:ollama")
    return value


class Llm(Section):
    url: Annotated[str, AfterValidator(base_url), Kind("URL")] | None = None
    """An LLM server to watch, such as `http://127.0.0.1:8080`."""
    log: Annotated[str, BeforeValidator(_log), Kind("path or journal:UNIT")] | None = None
    """The server's log, if latmond cannot find it. Its real requests are read there."""
    model: Annotated[str, Field(max_length=500), Kind("name")] | None = None
    """The model to probe. Left out, it is whichever the server says is loaded."""
    mode: Annotated[Literal["auto", "active", "passive"], AnyCase] = "auto"
    """`auto` probes only when that is harmless, `active` even at a cached prompt's cost, `passive` never."""
    interval: Duration = 60.0
    """How often it is polled and, where `canary.duty` allows, probed."""
    timeout: Duration = 30.0
    """The deadline for one completion."""
    tokens: Annotated[int, *whole(2, 512)] = 32
    """How many tokens a probe asks for."""
    name: Label | None = None
    """Its `server` label. Left out, it is `llm`, or `llm-PORT` in `[[llms]]`."""
    device: Device | None = None
    """Where its model runs. Left out, the server or the sensors tell."""
    idle_timeout: DurationOrNever | None = None
    """After how long the server sleeps or unloads an unused model, if latmond cannot find that out."""
    num_ctx: Annotated[int, *whole(0, 2**24)] | None = None
    """The `num_ctx` that your programs send, or 0 if none. Only Ollama before 0.30 can need it."""
    api_key_file: AnyPath | None = None
    """A file that holds its API key."""
    api_key_env: Annotated[str, AfterValidator(_variable), Kind("name")] | None = None
    """Or the variable that holds it. For `[llm]`, `LATMOND_LLM_API_KEY` is read anyway."""

    def _api_key(self, fallback: str | None) -> str | None:
        if self.api_key_file:
            key = read_secret(self.api_key_file, "api_key_file").strip()
        else:
            key = os.environ.get(self.api_key_env or fallback or "", "").strip()
        if self.api_key_env and not key:
            raise InputError("api_key_env names a variable that is not set")
        if not (key.isascii() and key.isprintable()):
            raise InputError("an API key must be one line of ASCII")
        return key or None

    def target(self, *, listed: bool = False) -> LlmTarget:
        if not self.url:
            return LlmTarget.found(self.name or "llm", "", self.interval, self.log)
        parts = urlsplit(self.url)
        name = self.name or (f"llm-{parts.port or parts.hostname}" if listed else "llm")
        shared = self.model_dump(
            include={"interval", "timeout", "tokens", "device", "idle_timeout", "num_ctx", "log"}
        )
        target = LlmTarget(name, self.url, (self.model or "").strip() or None, LlmMode(self.mode), **shared)
        try:
            return replace(target, api_key=self._api_key(None if listed else API_KEY_VARIABLE))
        except InputError as error:  # It costs only this server.
            return replace(target, key_error=str(error))


class LlmSection(Llm):
    discover: Switch = True
    """Whether to find the LLM servers on this machine, and watch them without probing them."""
