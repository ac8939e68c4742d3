"""Dates and times of day, as seconds. A time without a zone is taken as it stands, as if in UTC."""

import math
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.series.model import DateOrder
from latmond.series.numbers import is_missing

DAY = 86400

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(?:z|utc|gmt|(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?"
)
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d\d(?:\d\d)?|[a-z]{3,9} \d\d?,? \d{4}"
)
_DATE = re.compile(rf"(?P<day>{_DAY})(?:(?:t|,?\s+){_CLOCK})?", re.I)
_TIME = re.compile(_CLOCK, re.I)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]\d")


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def is_time_of_day(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell))


@lru_cache(maxsize=64)
def _midnight(text: str, order: DateOrder | None) -> float:
    first, second, year = re.findall(r"\w+", text.lower())
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, year
    elif first.isalpha() or (order is DateOrder.MONTH_FIRST and second.isdigit()):
        month, day = first, second
    else:
        day, month = first, second
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    return datetime(int(year) + 2000 * (len(year) == 2), number, int(day), tzinfo=UTC).timestamp()


def _since_midnight(match: re.Match[str]) -> float:
    if not match["hour"]:
        return 0.0
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    seconds = hour * 3600 + int(match["minute"]) * 60 + float((match["second"] or "0").replace(",", "."))
    if match["sign"]:
        east = int(match["east"]) * 3600 + int(match["east_minutes"] or 0) * 60
        seconds -= east if match["sign"] == "+" else -east
    return seconds


def _is_on_the_clock(match: re.Match[str]) -> bool:
    """24:00 and a leap second are."""
    hour, minute, second = (int((match[part] or "0")[:2]) for part in ("hour", "minute", "second"))
    return hour <= 24 and minute < 60 and second <= 60


def _order(cells: Sequence[str], lines: Sequence[int]) -> DateOrder | None:
    doubtful = None
    for cell, line in zip(cells, lines, strict=True):
        if match := _YEAR_LAST.match(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return DateOrder.DAY_FIRST
            if int(match[3]) > 12:
                return DateOrder.MONTH_FIRST
            if int(match[1]) != int(match[3]):
                doubtful = doubtful or f"line {line}: '{clean(cell)}'"
    if doubtful:
        raise InputError(f"{doubtful} can be read two ways; pass --dates day-first or month-first")
    return None


def _seconds(cell: str, order: DateOrder | None) -> float:
    if (match := _DATE.fullmatch(cell)) and _is_on_the_clock(match):
        return _midnight(match["day"], order) + _since_midnight(match)
    if is_missing(cell):
        return math.nan
    raise ValueError


def parse_dates(cells: Sequence[str], lines: Sequence[int], order: DateOrder | None) -> Sequence[float]:
    order, times = order or _order(cells, lines), array("d")
    with suppress(ValueError):
        times.extend(_seconds(cell, order) for cell in cells)
        return times
    raise InputError(f"line {lines[len(times)]}: '{clean(cells[len(times)])}' is not a date")


def parse_times_of_day(cells: Sequence[str], lines: Sequence[int]) -> Sequence[float]:
    times = array("d")
    for cell, line in zip(cells, lines, strict=True):
        if not (match := _TIME.fullmatch(cell)) and not is_missing(cell):
            raise InputError(f"line {line}: '{clean(cell)}' is not a time of day")
        times.append(_since_midnight(match) if match else math.nan)
    return times


def across_midnight(times: Sequence[float]) -> Sequence[float]:
    """Times of day, each put on the day that brings it nearest to the one before."""
    result, last = array("d"), None
    for at in times:
        if not math.isnan(at):
            last = at if last is None else at + DAY * round((last - at) / DAY)
        result.append(at if last is None or math.isnan(at) else last)
    return result
