"""Counts, sizes and durations, as people type them."""

import re

from latmond.core.errors import InputError
from latmond.core.units import PREFIXES, parse_duration, parse_size

LEAST_MEMORY = 1e6  # So that `--memory 32` is refused, and not taken for 32 bytes.
_COUNT = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)\s*([kmbgtp]?)(?:flops?)?")
_GROUPED = re.compile(r"[0-9]{1,3}(?:(?:,[0-9]{3}){2,}|(?:_[0-9]{3})+)")
"""It takes two commas or more, because a single one could be a decimal mark."""


def _number(text: str) -> float | None:
    text = text.strip().lower()
    match = _COUNT.fullmatch(re.sub("[,_]", "", text) if _GROUPED.fullmatch(text) else text)
    return float(match[1]) * PREFIXES[match[2]] if match else None


def count(option: str, text: str, least: float, most: float, example: str = "135M or 7B") -> float:
    if (value := _number(text)) is None or not least <= value <= most:
        raise InputError(
            f"{option} '{text}': expected a number from {least:g} to {most:g}, such as {example}"
        )
    return value


def whole(option: str, text: str, most: int = 2**27) -> int:
    """`32k` is 32,768, as is usual for the length of a context."""
    value = _number(text)
    if value and (suffix := text.strip().lower()[-1]) in "km":
        value = value / PREFIXES[suffix] * (2**10 if suffix == "k" else 2**20)
    if value is None or not 1 <= value <= most or value != int(value):
        raise InputError(f"{option} '{text}': expected a whole number from 1 to {most}, such as 8 or 32k")
    return int(value)


def size(option: str, text: str, least: float = 1) -> float:
    try:
        value = parse_size(text)
    except ValueError:
        value = _number(text) or 0
    if not least <= value <= 1e16:
        raise InputError(
            f"{option} '{text}': expected a size such as 512MB or 32GiB, from {least:g} to 1e16 bytes"
        )
    return value


def duration(option: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option} '{text}': {error}") from error


def span(option: str, text: str) -> float:
    """A duration that is above zero and at most a day."""
    if not 1e-9 <= (seconds := duration(option, text)) <= 86400:
        raise InputError(f"{option} '{text}': that is too {'large' if seconds > 1 else 'small'}")
    return seconds


def as_sold(text: str) -> str:
    """A machine sold with 32 GB has 32 GiB."""
    return re.sub(r"(?i)(?<=[\d\s][gt])b?\s*$", "iB", text)
