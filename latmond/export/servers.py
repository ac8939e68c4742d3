"""An LLM server's row of `/api/status`, in sentences. The page and `latmond status` both show these."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

_AS_USUAL = 0.85
"""A single reply can be this share of the usual speed by chance."""


def _speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.0f}" if tokens_per_second >= 100 else f"{tokens_per_second:.3g}"


def speed_sentence(server: Json, row: Json) -> str | None:
    """Of one of the server's `speeds`. None until a reply has been timed."""
    if (now := row.get("decode_tokens_per_second")) is None:
        return None
    deep = f" at a depth of {row['depth']:,} tokens" if "depth" in row else ""
    said = f"{row.get('model', 'Its model')} last wrote {_speed(now)} tokens a second{deep}"
    there = " at that depth" if deep else ""
    if (usual := row.get("usual_tokens_per_second")) is None:
        return f"{said}. Its usual speed{there} is not known yet."
    if not _AS_USUAL * usual <= now <= usual / _AS_USUAL:
        return f"{said}, against a usual {_speed(usual)}{there}."
    shallow = row.get("shallow_tokens_per_second", 0)
    if max(now, usual) < _AS_USUAL * shallow and "diagnosis" not in server:
        return (
            f"{said}, which is usual{there}. It starts a conversation at {_speed(shallow)}, "
            "and is slower now only because this one is deep."
        )
    return f"{said}, which is usual{there}."


def trouble(row: Json, host_diagnosis: Json | None) -> Iterator[str]:
    """What is wrong with a server, without repeating the host's verdict."""
    server = f"The server {row['server']}"
    if row.get("failing"):
        yield f"{server} at {row['url']} is failing: {row.get('why', 'it does not answer')}."
    if (why := row.get("diagnosis")) and why != host_diagnosis:
        evidence = f" ({'; '.join(why['evidence'])})" if why["evidence"] else ""
        yield f"{server} is slow. Cause: {why['cause'].replace('_', ' ')}{evidence}. {why['advice']}"
    if "regression" in row:
        yield f"{server} is slower since its build or flags changed: {row['regression']}."


def notes(row: Json) -> Iterator[str]:
    """Where its requests are read, how often it has crashed, and why it is not probed."""
    name, source = row["server"], row.get("source", {})
    if "what" in source:
        yield f"The requests of {name} are read from {source['what']}. {source.get('remedy', '')}".strip()
    elif "remedy" in source:
        yield f"latmond cannot see the requests of {name}. {source['remedy']}"
    counts = (("crashed", row.get("crashes")), ("restarted", row.get("restarts")))
    if past := [f"{verb} {'once' if count == 1 else f'{count} times'}" for verb, count in counts if count]:
        yield f"Since latmond started, {name} has {' and '.join(past)}."
    if "why" in row and not row.get("failing"):
        yield f"The server {name} is not probed, because {row['why']}. {row.get('remedy', '')}".strip()
