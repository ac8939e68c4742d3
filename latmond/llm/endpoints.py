"""Decides which processes are servers of their own, where each is reached, and what it is called."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from latmond.core.address import join_address, local_address
from latmond.llm.discovery import Server, claimed_ports, is_running, named_port
from latmond.llm.kinds import PROGRAMS
from latmond.llm.listeners import Listener, listeners
from latmond.llm.target import LlmTarget

MAX_DISCOVERED = 8
_EPHEMERAL_PORT = 32768
_LM_STUDIO_OWN_PORT = 41343
"""Its own tools use this one, which is open also while its server is off."""


class Endpoint(NamedTuple):
    process: Server
    listener: Listener

    @property
    def url(self) -> str:
        return f"http://{local_address(join_address(*self.listener))}"

    def is_held(self, procfs: Path | None) -> bool:
        return is_running(self.process, procfs) and self.listener in listeners(self.process, procfs)

    def serves(self, target: LlmTarget) -> bool:
        parts = urlsplit(target.url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        return target.local and port == self.listener.port

    def name(self, taken: Collection[str]) -> str:
        """The same after a restart: a port that is its kind's alone, or a random one, is left out."""
        kind, port = self.process.kind, self.listener.port
        name = re.sub(r"[^\w.]+", "-", kind.name.lower())
        users = {each.name for each in PROGRAMS.values() if port in each.ports}
        if users != {kind.name} and port < _EPHEMERAL_PORT:
            name += f"-{port}"
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(each for each in names if each not in taken)


def families(servers: Sequence[Server]) -> list[list[Server]]:
    """Each server's first process, then the helpers of its kind that it started. Runners are left out."""
    # Ollama's one program is also its client and its runner.
    servers = [
        each
        for each in servers
        if each.kind.name != "Ollama" or not {"serve", "start"}.isdisjoint(each.arguments[1:2])
    ]
    pids = {each.pid for each in servers}
    return [
        [first, *(each for each in servers if first.pid in each.ancestors and each.kind is first.kind)]
        for first in servers
        if pids.isdisjoint(first.ancestors)
    ]


def endpoint_of(family: Sequence[Server], procfs: Path | None) -> Endpoint | None:
    """None while it does not listen. IPv4 comes before IPv6."""
    first = family[0]
    held = [
        Endpoint(process, each)
        for process in family
        for each in sorted(listeners(process, procfs), key=lambda each: (":" in each.host, each))
    ]
    if usual := [each for each in held if each.listener.port in claimed_ports(first)]:
        return usual[0]
    # A file or a variable gave it another port. A helper with the same command line is the server itself.
    own = [
        each
        for each in held
        if each.process.arguments == first.arguments and each.listener.port != _LM_STUDIO_OWN_PORT
    ]
    return own[0] if len({each.listener.port for each in own}) == 1 and not named_port(first) else None


def assign(
    endpoints: Sequence[Endpoint], named: Sequence[LlmTarget], logs: Mapping[Endpoint, str | None]
) -> tuple[dict[str, Endpoint], list[Endpoint]]:
    """The endpoint of each server that the settings name, and those that are left.

    A server named by its log alone is the one that writes that log, or else the only one whose log is hidden.
    """
    found = {t.name: each for t in named if t.url for each in endpoints if each.serves(t)}
    left = list({each.listener: each for each in reversed(endpoints) if each not in found.values()}.values())[
        ::-1
    ]
    for target in named:
        if not target.url:
            fitting = [each for each in left if logs[each] == target.log]
            fitting = fitting or [each for each in left if not logs[each]]
            if len(fitting) == 1:
                found[target.name] = fitting[0]
                left.remove(fitting[0])
    return found, left
