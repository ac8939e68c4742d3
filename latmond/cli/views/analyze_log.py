"""The analysis of a server's log in plain words, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from statistics import median
from typing import Any

from latmond.core.stats import summarize
from latmond.core.text import clean, counted
from latmond.core.units import format_duration
from latmond.detect.requests.curve import LEARNED_AFTER
from latmond.workbench.analyze.server_log import LogAnalysis

_MAX_LISTED = 20
_NOTABLE = 1.1


def _times(result: LogAnalysis) -> tuple[str, list[float]]:
    """The time for a token or, if the log has no speeds, for a whole request."""
    if speeds := [speed for each in result.requests if (speed := each.decode_tokens_per_second)]:
        return "time for a token", [1 / speed for speed in speeds]
    return "time for a request", [each.seconds for each in result.requests if each.seconds is not None]


def _notes(result: LogAnalysis) -> list[str]:
    count, notes = len(result.requests), []
    if not any(each.decode_seconds for each in result.requests):
        newer = " Ollama logs them from version 0.30." if result.server == "Ollama" else ""
        notes.append(f"This log has no speeds, so only its loads and errors are judged.{newer}")
    elif skipped := count - sum(map(len, result.compared.values())):
        notes.append(
            f"The speed of {skipped:,} of the {counted(count, 'request')} was not compared: the reply was"
            " short, ran beside another or used a draft, or the log does not tell its depth or model."
        )
    if result.crashes:
        notes.append(f"The process that runs a model crashed {counted(result.crashes, 'time')}.")
    return notes


def as_object(file: str, result: LogAnalysis) -> dict[str, Any]:
    name, times = _times(result)
    return {
        "file": file,
        "series": name,
        "kind": "requests",
        "server": result.server,
        "samples": len(result.requests),
        "verdict": result.verdict,
        "unit": "seconds",
        **({"statistics": asdict(summarize(times))} if times else {}),
        "loads": result.loads,
        "crashes": result.crashes,
        "models": {
            model: {key: value for key, value in asdict(speed).items() if value is not None}
            for model, speed in result.speeds.items()
        },
        "episodes": [
            {key: value for key, value in asdict(each).items() if value is not None or key == "cleared_at"}
            for each in result.episodes
        ],
        "notes": _notes(result),
    }


def _speed_by_depth(compared: list[tuple[int, float, bool]]) -> str:
    calm = sorted(each for each in compared if not each[2]) or sorted(compared)
    ends = max(1, len(calm) // 10)
    (near, fast), (far, slow) = (
        (median(each[0] for each in part), median(each[1] for each in part))
        for part in (calm[:ends], calm[-ends:])
    )
    if fast < _NOTABLE * slow or far < 2 * near:
        return f"about {median(each[1] for each in calm):,.1f} tokens a second."
    return (
        f"{fast:,.1f} tokens a second at a depth of {near:,.0f} tokens, and {slow:,.1f} at {far:,.0f}."
        " Slower at depth is normal."
    )


def _headline(result: LogAnalysis) -> str:
    if result.episodes:
        ending = "still so at the end" if result.episodes[-1].cleared_at is None else "over by the end"
        return f"Found {counted(len(result.episodes), 'episode')}, {ending}."
    if result.judged:
        return "Healthy: no slowdown at the same depth, and no other fault."
    if not any(each.decode_seconds for each in result.requests):
        return "No fault found."
    return f"No fault found. A verdict on speed takes {LEARNED_AFTER} comparable requests for one model."


def _lines(file: str, result: LogAnalysis) -> Iterator[str]:
    counts = f"{counted(len(result.requests), 'request')}, {counted(result.loads, 'load')}"
    yield f"{'standard input' if file == '-' else file}: the log of {result.server} ({counts})"
    for model, compared in list(result.compared.items())[:_MAX_LISTED]:
        yield f"  {model or 'The model'} decodes {_speed_by_depth(compared)}"
    name, times = _times(result)
    if times and not result.compared:
        usual, longest = format_duration(median(times)), format_duration(max(times))
        yield f"  The median {name} is {usual}, and the longest {longest}."
    yield f"  {_headline(result)}"
    for episode in result.episodes[:_MAX_LISTED]:
        end = "the end" if episode.cleared_at is None else f"request {episode.cleared_at}"
        model = f" ({episode.model})" if episode.model else ""
        yield f"  From request {episode.raised_at} to {end}: {episode.cause}{model}"
        yield f"    {episode.evidence[:1].upper()}{episode.evidence[1:]}."
        yield f"    {episode.advice}"
    if len(result.episodes) > _MAX_LISTED:
        yield f"  And {len(result.episodes) - _MAX_LISTED} more, which --json lists."
    yield from (f"  Note: {note}" for note in _notes(result))


def as_text(file: str, result: LogAnalysis) -> str:
    lines = _lines(file, result)
    return "\n".join(" " * (len(line) - len(line.lstrip(" "))) + clean(line, 1000) for line in lines)
