"""One look at this machine's LLM servers: where each listens and logs. It contacts none, and may block."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from latmond.llm.discovery import Server
from latmond.llm.endpoints import Endpoint, assign, endpoint_of, families
from latmond.llm.follow.locate import Place, locate
from latmond.llm.target import LlmTarget


class Survey(NamedTuple):
    named: dict[str, Endpoint]
    """Of the servers that the settings name."""
    others: list[Endpoint]
    places: dict[Endpoint, Place | None]
    waiting: bool
    """Some server does not listen yet."""


def survey(servers: Sequence[Server], named: Sequence[LlmTarget], procfs: Path | None) -> Survey:
    found = [endpoint_of(family, procfs) for family in families(servers)]
    places = {each: locate(each.process, procfs) for each in found if each}
    logs = {each: place.log if place else None for each, place in places.items()}
    return Survey(*assign(list(places), named, logs), places, None in found)
