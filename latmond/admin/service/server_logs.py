"""The logs of LLM servers that the confined service would look for."""

from collections.abc import Iterable
from pathlib import Path

from latmond.llm.discovery import Server
from latmond.llm.endpoints import families
from latmond.llm.follow.locate import locate


def server_logs(named: Iterable[str], servers: list[Server], procfs: Path) -> list[str]:
    """Each is a path or `journal:UNIT`. A file that has no path any more cannot be passed on."""
    places = (locate(first, procfs) for first, *_ in families(servers))
    found = (place.log for place in places if place and not Path(place.log).is_relative_to(procfs))
    return list(dict.fromkeys([*named, *found]))
