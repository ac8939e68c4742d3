"""The watched LLM servers, where their requests are read, and what a probe costs. It sends no probe."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from latmond.admin.doctor import Finding
from latmond.core.text import clean
from latmond.llm.discovery import Server, ServerCommand
from latmond.llm.endpoints import MAX_DISCOVERED
from latmond.llm.follow.follower import Follower
from latmond.llm.follow.source import source_of
from latmond.llm.server import LlmServer
from latmond.llm.survey import survey
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmError, LlmMode, LlmReason, LlmState, ServerStatus
from latmond.model.requests import Source
from latmond.settings.llm import LlmSection

_START = "Start it, or check its `url`."
_SEE = "If that surprises you, see docs/llm-servers.md."


def watched(
    servers: Sequence[Server], named: Sequence[LlmTarget], options: LlmSection, procfs: Path | None
) -> list[LlmTarget]:
    """Those that `latmond run` would watch now, each with the address and the log that it would find."""
    found = survey(servers, named, procfs)
    logs = {each: place.log for each, place in found.places.items() if place}
    targets = []
    for target in named:
        if (endpoint := found.named.get(target.name)) and (target.url or options.discover):
            targets.append(
                replace(target, url=target.url or endpoint.url, log=target.log or logs.get(endpoint))
            )
        else:
            targets.append(target)
    for endpoint in found.others[: MAX_DISCOVERED if options.discover else 0]:
        name = endpoint.name({each.name for each in targets})
        targets.append(LlmTarget.found(name, endpoint.url, options.interval, logs.get(endpoint)))
    return targets


def _source(target: LlmTarget, server: LlmServer | None = None, status: ServerStatus | None = None) -> Source:
    follower = Follower(target.log) if target.log else None
    if follower:
        follower.read(time.time())
        follower.close()
    return source_of(follower, server, status)


def _source_notes(name: str, source: Source) -> list[Finding]:
    if not source.remedy:
        return []
    cause = f"are read from {source.what}, which tells only a part" if source.what else "cannot be read"
    return [Finding("note", f"The requests of {name} {cause}.", source.remedy)]


async def examine_llms(targets: Sequence[LlmTarget]) -> tuple[list[dict[str, Any]], list[Finding]]:
    rows, findings, sources = [], [], []
    for target in targets:
        row: dict[str, Any] = {"server": target.name, "url": target.url}
        if not target.url:
            source = _source(target)
            rows.append(row | {"state": None, "source": source.what})
            sources += _source_notes(target.name, source)
            continue
        server = LlmServer(target, ServerCommand(target.url))
        try:
            status = await server.consider(await server.recognise(), read_only=True)
        except LlmError as error:
            rows.append(row | {"state": LlmState.UNREACHABLE, "why": str(error)})
            refused = error.reason is LlmReason.UNAUTHORIZED
            fix = "Put its key in the file that `api_key_file` names." if refused else _START
            if target.discovered:
                fix = f"Name it under [[llms]] with its `url`{' and its `api_key_file`' if refused else ''}."
            severity: Literal["problem", "note"] = "note" if target.discovered else "problem"
            findings.append(Finding(severity, f"{target.name} cannot be asked: {error}.", fix))
            continue
        models = [clean(model.name) for model in status.models]
        source = _source(target, server, status)
        rows.append(
            row | {"state": status.state, "kind": status.kind, "models": models, "source": source.what}
        )
        sources += _source_notes(target.name, source)
        if target.passive:
            continue
        if skip := status.skip:
            # In active mode the owner expects probes, and without a model's name there will never be one.
            never = target.mode is LlmMode.ACTIVE and status.state is LlmState.REACHABLE and not target.model
            cause = f"{target.name} is not probed now, because {skip.why}."
            findings.append(Finding("problem" if never else "note", cause, skip.remedy or _SEE))
        elif target.mode is LlmMode.ACTIVE or status.state is LlmState.REACHABLE:
            cause = f"Each probe of {target.name} ({status.kind}) {server.probe_cost}."
            findings.append(Finding("note", cause, "If that hurts, leave out its `mode` and its `model`."))
    return rows, findings + sources
