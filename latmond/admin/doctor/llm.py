"""The LLM servers that are watched, what a probe costs, and those that could be. It sends no probe."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from latmond.admin.doctor import Finding
from latmond.core.text import clean
from latmond.llm.discovery import Server, ServerCommand, ports_of
from latmond.llm.server import LlmServer
from latmond.llm.target import LlmTarget
from latmond.model.llm import LlmError, LlmMode, LlmReason, LlmState

_START = "Start it, or check its `url`."
_SEE = "If that surprises you, see docs/llm-servers.md."


async def examine_llms(targets: Sequence[LlmTarget]) -> tuple[list[dict[str, Any]], list[Finding]]:
    rows, findings = [], []
    for target in targets:
        row: dict[str, Any] = {"server": target.name, "url": target.url}
        server = LlmServer(target, ServerCommand(target.url))
        try:
            status = await server.consider(await server.recognise(), read_only=True)
        except LlmError as error:
            rows.append(row | {"state": LlmState.UNREACHABLE, "why": str(error)})
            refused = error.reason is LlmReason.UNAUTHORIZED
            fix = "Put its key in the file that `api_key_file` names." if refused else _START
            findings.append(Finding("problem", f"{target.name} cannot be asked: {error}.", fix))
            continue
        models = [clean(model.name) for model in status.models]
        rows.append(row | {"state": status.state, "kind": status.kind, "models": models})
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
    return rows, findings


def unwatched_servers(servers: Sequence[Server], targets: Sequence[LlmTarget]) -> Iterator[Finding]:
    seen = {urlsplit(target.url).port for target in targets if target.local}
    pids = {server.pid for server in servers}
    for server in servers:
        if server.parent in pids:  # A runner, whose port changes with each model.
            continue
        ports = ports_of(server)
        if ports and seen.isdisjoint(ports):
            seen.update(ports)
            yield Finding(
                "note",
                f"{server.name} is running, and latmond does not watch it. Paste this into the settings:",
                f'[[llms]]\nurl = "http://127.0.0.1:{ports[0]}"',
            )
