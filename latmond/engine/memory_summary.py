"""Puts what is true of memory into plain words, the worst first."""

from collections.abc import Iterator
from typing import NamedTuple

from latmond.core.units import format_duration, format_size
from latmond.engine.shortage import host_room
from latmond.model.memory import CGROUP, Cache, Kill, MemoryFinding, Shortage
from latmond.model.readings import HOST, Quantity, Values, value_of
from latmond.model.snapshot import LeakView

_PLACES = {HOST: "the host", CGROUP: "latmond's cgroup"}


class MemoryReport(NamedTuple):
    leaks: tuple[LeakView, ...]
    findings: tuple[MemoryFinding, ...]
    shortage: Shortage | None
    kill: Kill | None


def shortage_words(shortage: Shortage) -> str:
    where, left = _PLACES.get(shortage.where, shortage.where), format_size(shortage.left_bytes)
    said = f"{where} has only {left} left"
    if shortage.critical:
        said = f"macOS rates its memory pressure as critical, with {left} left"
    if shortage.holder and shortage.holder_bytes:
        said += f", and {shortage.holder} holds the most ({format_size(shortage.holder_bytes)})"
    return said


def cache_words(cache: Cache) -> str:
    said = f"its cache may grow to {format_size(cache.bound_bytes)}"
    if cache.fits is None or cache.room_bytes is None:
        return f"{said}, and latmond cannot tell whether that fits"
    room = f"the {format_size(cache.room_bytes)} that is left"
    if cache.fits:
        return f"{said}, and the rest fits in {room}"
    return f"{said}, and the rest does not fit in {room}. Lower its `--cache-ram` or its context size"


def _who(subject: str) -> str:
    return "the host's use" if subject == HOST else subject


def _growth(found: MemoryFinding) -> str:
    said = f"{_who(found.subject)} {found.evidence}"
    if found.pools:
        said += f" (in {', '.join(found.pools)})"
    if found.exhaustion_seconds is not None:
        said += f", and memory runs out in about {format_duration(found.exhaustion_seconds)}"
    return f"{said}; {cache_words(found.cache)}" if found.cache else said


def memory_trouble(report: MemoryReport, now: float) -> Iterator[tuple[str, str]]:
    """A headline and a sentence for each thing that is wrong."""
    first, *others = report.findings or (None,)
    names = [each.subject for each in others if each]
    also = f" Also growing: {', '.join(names)}." if names else ""
    if first and first.collapsing:
        yield "Memory is about to run out", f"Memory is about to run out: {_growth(first)}.{also}"
    if report.shortage:
        yield "Memory is nearly gone", f"Memory is nearly gone: {shortage_words(report.shortage)}."
    if kill := report.kill:
        age = format_duration(max(1, round(now - kill.timestamp)))
        said = f"{kill.account[:1].upper()}{kill.account[1:]} (noticed {age} ago)."
        held = kill.before.holders
        headline = f"{kill.victim or 'A process'} was killed for lack of memory"
        yield headline, f"{said} Just before, {held}." if held else said
    if first and not first.collapsing:
        headline = "A cache will not fit" if first.cache else "Memory is leaking"
        yield headline, f"{headline}: {_growth(first)}.{also}"


def memory_at_ease(leaks: tuple[LeakView, ...], values: Values) -> str:
    total, available = value_of(values, Quantity.MEMORY_TOTAL), host_room(values)
    if total is None or available is None:
        return "The host's memory cannot be read."
    judged = any(view.verdict.growth_bytes_per_second is not None for view in leaks)
    trend = "no leak is seen" if judged else "it is too early to tell a leak"
    if growing := [view for view in leaks if view.verdict.leaking]:
        lead = max(growing, key=lambda view: (bool(view.process), view.verdict.growth_bytes_per_second or 0))
        trend = f"{_who(lead.holder)} {lead.verdict.evidence}, which is too little to matter yet"
    caches = (
        f" {view.holder} grew by {format_size(cache.filled_bytes)} since it loaded: {cache_words(cache)}."
        for view in leaks
        if (cache := view.cache) and cache.filled_bytes > cache.bound_bytes / 10
    )
    return f"{format_size(available)} of {format_size(total)} of memory is available, and {trend}." + "".join(
        caches
    )
