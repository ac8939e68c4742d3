"""How each kind of server is recognised, and asked what is loaded. Every route here leaves it as it is."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from latmond.canaries.llm.fields import number, part, rows, text
from latmond.canaries.llm.http import Http, parse_json
from latmond.core.llm import LlmState, LoadedModel, Look

Json = dict[str, Any]

LLAMA_SERVER, OLLAMA, MLX, VLLM, LEMONADE = "llama-server", "Ollama", "mlx_lm.server", "vLLM", "Lemonade"
LLAMA_SWAP, LM_STUDIO, FASTFLOWLM, OTHER = "llama-swap", "LM Studio", "FastFlowLM", "OpenAI-compatible"
_NOT_FOR_CHAT = re.compile(r"--(embeddings?|rerank(ing)?)(?!\S)|\b(whisper|sd)-server(?!\S)")
"""In a command line."""
_LEMONADE_EVICTS_SECONDS = 300.0
_LEMONADE_RESTS = {
    "loading": LlmState.LOADING,
    "downsizing": LlmState.SLEEPING,
    "downsized": LlmState.SLEEPING,
    "evicting": LlmState.UNLOADED,
    "unloaded": LlmState.UNLOADED,
}


def _look(
    kind: str, models: Sequence[LoadedModel], otherwise: LlmState = LlmState.UNLOADED, **more: Any
) -> Look:
    named = tuple(model for model in models if model.name)
    return Look(kind, LlmState.LOADED if named else otherwise, models=named, **more)


def sleep_seconds(arguments: Sequence[object]) -> float | None:
    """From llama-server's command line."""
    words = " ".join(map(str, arguments)).replace("=", " ").split()
    with suppress(ValueError, IndexError):
        if 0 < (seconds := int(words[words.index("--sleep-idle-seconds") + 1])) < 2**31:  # A C int.
            return seconds
    return None


async def _llama_server(http: Http, props: Json) -> Look:
    version = text(props, "build_info")
    if props.get("role") == "router":
        listed = [(text(row, "id"), part(row, "status")) for row in rows(await http.get("/models"), "data")]
        values = [text(status, "value") for _, status in listed]
        models = [
            LoadedModel(name, chats=not _NOT_FOR_CHAT.search(command), idle_timeout=sleep_seconds([command]))
            for name, status in listed
            for args in [status.get("args")]
            for command in [" ".join(map(str, args)) if isinstance(args, list) else ""]
            if status.get("value") == "loaded"
        ]
        idle = next(
            (each for each in (LlmState.LOADING, LlmState.SLEEPING) if each in values), LlmState.UNLOADED
        )
        return _look(LLAMA_SERVER, models, idle, version=version)
    if props.get("is_sleeping"):
        return Look(LLAMA_SERVER, LlmState.SLEEPING, version)
    row = next(iter(rows(await http.get("/v1/models"), "data")), {})
    name = text(row, "id") or text(props, "model_alias") or text(props, "model_path")
    return _look(LLAMA_SERVER, [LoadedModel(name, number(part(row, "meta"), "size"))], version=version)


async def _llama_swap(_: Http, running: Json) -> Look:
    listed = rows(running, "running")
    models = [
        LoadedModel(
            text(row, "model"),
            chats=not _NOT_FOR_CHAT.search(text(row, "cmd")),
            idle_timeout=number(row, "ttl") or None,
        )
        for row in listed
        if row.get("state") == "ready"
    ]
    starting = any(row.get("state") == "starting" for row in listed)
    return _look(LLAMA_SWAP, models, LlmState.LOADING if starting else LlmState.UNLOADED)


def _ollama_model(row: Json) -> LoadedModel:
    size, on_gpu, expires = number(row, "size"), number(row, "size_vram"), None
    with suppress(ValueError, OverflowError):
        expires = datetime.fromisoformat(text(row, "expires_at")).timestamp()
    share, name = min(on_gpu / size, 1) if size and on_gpu is not None else None, text(row, "name")
    return LoadedModel(
        name or text(row, "model"),
        size,
        share,
        None if share is None else "gpu0" if share else "cpu",
        chats="bert" not in text(part(row, "details"), "family") and "embed" not in name,
        context=round(number(row, "context_length") or 0) or None,
        expires=expires,
    )


async def _ollama(http: Http, loaded: Json) -> Look:
    version = text(parse_json(await http.maybe("/api/version")), "version")
    return _look(OLLAMA, [_ollama_model(row) for row in rows(loaded, "models")], version=version)


async def _fastflowlm(http: Http, status: Json) -> Look:
    names = [text(row, "name") or text(row, "model") for row in rows(await http.get("/api/ps"), "models")]
    running = number(status, "active_requests")
    models = [LoadedModel(name, device="npu0", full=bool(running)) for name in names if name != "model-faker"]
    return _look(FASTFLOWLM, models, running=running)


async def _lemonade(_: Http, health: Json) -> Look:
    def model(row: Json) -> LoadedModel:
        device = next((f"{kind}0" for kind in ("npu", "gpu") if kind in text(row, "device")), None)
        device = device or ("cpu" if row.get("device") == "cpu" else None)
        chats = row.get("type", "llm") == "llm" and row.get("recipe") != "cloud"  # That one is paid for.
        options, full = part(row, "recipe_options"), row.get("is_busy") is True
        evicts = options.get("auto_evict") is True and row.get("pinned") is not True
        idle = (number(options, "evict_idle_timeout") or _LEMONADE_EVICTS_SECONDS) if evicts else None
        return LoadedModel(text(row, "model_name"), device=device, chats=chats, full=full, idle_timeout=idle)

    listed = [row for row in rows(health, "all_models_loaded") if row.get("loaded", True)]
    models = [model(row) for row in listed if text(row, "status") not in _LEMONADE_RESTS]
    idle = _LEMONADE_RESTS.get(text(listed[0], "status")) if listed else None
    return _look(LEMONADE, models, idle or LlmState.UNLOADED, version=text(health, "version"))


async def _lm_studio(_: Http, listed: Json) -> Look:
    models = [
        LoadedModel(text(instance, "id"), number(row, "size_bytes"), chats=row.get("type") == "llm")
        for row in rows(listed, "models")
        for instance in rows(row, "loaded_instances")
    ]
    return _look(LM_STUDIO, models)


async def _older_lm_studio(_: Http, listed: Json) -> Look:
    loaded = [row for row in rows(listed, "data") if row.get("state") == "loaded"]
    return _look(
        LM_STUDIO, [LoadedModel(text(r, "id"), chats=r.get("type") in ("llm", "vlm")) for r in loaded]
    )


async def _vllm(http: Http, listed: Json) -> Look:
    version = text(parse_json(await http.maybe("/version")), "version")
    return _look(VLLM, [LoadedModel(text(row, "id")) for row in rows(listed, "data")], version=version)


@dataclass(frozen=True)
class Dialect:
    path: str
    fits: Callable[[Json], bool]
    look: Callable[[Http, Json], Awaitable[Look]]


def _lists(key: str, having: str | None = None) -> Callable[[Json], bool]:
    return lambda reply: (
        isinstance(reply.get(key), list) and (not having or any(having in r for r in rows(reply, key)))
    )


# Lemonade and FastFlowLM answer Ollama's routes too, and llama-swap passes on llama-server's.
DIALECTS = (
    Dialect("/running", _lists("running"), _llama_swap),
    Dialect(
        "/props",
        lambda reply: "default_generation_settings" in reply or "is_sleeping" in reply or "role" in reply,
        _llama_server,
    ),
    Dialect("/api/v1/health", lambda reply: "all_models_loaded" in reply, _lemonade),
    Dialect("/v1/health", lambda reply: "all_models_loaded" in reply, _lemonade),
    Dialect("/api/npu/status", lambda reply: "active_requests" in reply, _fastflowlm),
    Dialect("/api/ps", lambda reply: "models" in reply, _ollama),
    Dialect("/api/v1/models", _lists("models", "loaded_instances"), _lm_studio),
    Dialect("/api/v0/models", _lists("data", "state"), _older_lm_studio),
    Dialect("/v1/models", lambda reply: any(r.get("owned_by") == "vllm" for r in rows(reply, "data")), _vllm),
)
