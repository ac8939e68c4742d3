"""Dates and times of day, as seconds. A time without a known zone is taken as it stands, as if in UTC."""

import math
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from dateutil import parser

from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.workbench.analyze.series.model import DateOrder, Place
from latmond.workbench.analyze.series.numbers import is_missing

DAY = 86400

# dateutil also finds a date in `may` and `12 s`, so a cell must show a day, a month and a year.
_WHOLE_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d{8}[t_ -]\d{4,6}"
    r"|\d{4}[-/ ][a-z]{3,9}[-/ ]\d\d?|\d\d?(?:\.|[a-z]{2})?[-/ ][a-z]{3,9}[-/, ]+\d\d(?:\d\d)?"
    r"|[a-z]{3,9}\.? +\d\d?\b.* \d{4}|[a-z]{3,9} \d\d?[a-z]{2},? \d{4})(?!\d)",
    re.I,
)
_DIGITS = re.compile(
    r"((?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))((?:[01]\d|2[0-3])(?:[0-5]\d){0,2})?(\d{3})??(?:\.0+)?"
)
_TIME_OF_DAY = re.compile(r"\d+:\d\d(:\d\d)?([.,]\d+)?\s*([ap]m)?\s*(z|utc|gmt)?([-+][\d:]{1,5})?", re.I)
_CLOCK = re.compile(r"(?<!\d)(\d\d?):([0-5]\d)(?::((?:[0-5]\d|60)(?:[.,]\d+)?))?(?![:\d]|\.\d)")
_AFTER_CLOCK = re.compile(r"\s*([ap]\.?m\.?)?\s*[a-z]{0,5}\s*([-+][\d:]{1,5})?\s*(\d{4})?", re.I)
_YEAR_LAST = re.compile(r"(?:[a-zA-Z]+,? )?(\d\d?)([-/.])(\d\d?)[-/.]\d")
# What dateutil refuses or misreads: it takes GMT+2 to lie west of Greenwich.
_RESPELLINGS = (
    (re.compile(r"(?:GMT|UTC)(?=[-+]\d)| \(.*\)$|(?<=[-+]\d{4}) [A-Z]+$|(?<=/\d{4}):"), " "),
    (re.compile(r"[_T ](\d\d)[-.](\d\d)[-.](\d\d)$"), r" \1:\2:\3"),
)
# Hours east, of the zones that change with the season and whose names have one meaning.
_ZONES = {"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


def is_date(cell: str) -> bool:
    if len(cell) < 80 and _WHOLE_DATE.match(cell):
        with suppress(ValueError, OverflowError):
            return math.isfinite(_seconds(cell, None))
    return False


def is_date_in_digits(cell: str) -> bool:
    """`20250314` or `202503140900`, which only the column's name tells from a number."""
    return bool(_DIGITS.fullmatch(cell))


def is_time_of_day(cell: str) -> bool:
    """Or a duration that is written like one."""
    return bool(_TIME_OF_DAY.fullmatch(cell))


def _since_1970(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _zone(name: str | None, offset: int | None) -> int:
    return 3600 * _ZONES.get(name or "", 0) if offset is None else offset


@lru_cache(maxsize=64)
def _by_dateutil(text: str, order: DateOrder | None) -> float:
    numbers, day_first = _YEAR_LAST.match(text), order is DateOrder.DAY_FIRST
    moment = parser.parse(text, dayfirst=bool(numbers) and day_first, tzinfos=_zone)
    if numbers and order and moment.day != int(numbers[1 if day_first else 3]):
        raise ValueError("dateutil swapped the day and the month")
    return _since_1970(moment)


def _seconds(cell: str, order: DateOrder | None) -> float:
    if digits := _DIGITS.fullmatch(cell):
        cell = f"{digits[1]}T{digits[2] or '':0<6}.{digits[3] or 0}"
    with suppress(ValueError):
        return _since_1970(datetime.fromisoformat(cell))
    if is_missing(cell):
        return math.nan
    for pattern, spelling in _RESPELLINGS:
        cell = pattern.sub(spelling, cell)
    if _WHOLE_DATE.fullmatch(cell) and ":" not in cell:
        return _by_dateutil(cell, order)
    clock = _CLOCK.search(cell)
    if not (clock and _WHOLE_DATE.match(cell) and _AFTER_CLOCK.fullmatch(cell, clock.end())):
        raise ValueError("no date, or more than a date")
    # dateutil is slow, so it is asked once for each hour. It also knows neither 24:00 nor a leap second.
    days, hour = (1, 0) if clock[1] == "24" else (0, int(clock[1]))
    start = _by_dateutil(f"{cell[: clock.start()]}{hour}:00{cell[clock.end() :]}", order)
    return start + days * DAY + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))


def _order(cells: Sequence[str], place: Place) -> DateOrder | None:
    doubtful = None
    for row, cell in enumerate(cells):
        if match := _YEAR_LAST.match(cell):
            if int(match[1]) > 12 or match[2] == ".":
                return DateOrder.DAY_FIRST
            if int(match[3]) > 12:
                return DateOrder.MONTH_FIRST
            if int(match[1]) != int(match[3]):
                doubtful = doubtful or f"{place(row)}: '{clean(cell)}'"
    if doubtful:
        raise InputError(f"{doubtful} can be read two ways; pass --dates day-first or month-first")
    return None


def parse_dates(cells: Sequence[str], place: Place, order: DateOrder | None) -> Sequence[float]:
    order, times = order or _order(cells, place), array("d")
    with suppress(ValueError, OverflowError):
        times.extend(_seconds(cell, order) for cell in cells)
        return times
    raise InputError(f"{place(len(times))}: '{clean(cells[len(times)])}' is not a date")


def parse_times_of_day(cells: Sequence[str], place: Place) -> Sequence[float]:
    times = array("d")
    with suppress(ValueError, OverflowError):
        times.extend(math.nan if is_missing(cell) else _seconds(f"1970-01-01 {cell}", None) for cell in cells)
        return times
    raise InputError(f"{place(len(times))}: '{clean(cells[len(times)])}' is not a time of day")


def across_midnight(times: Sequence[float]) -> Sequence[float]:
    """Times of day, each put on the day that brings it nearest to the one before."""
    result, last = array("d"), None
    for at in times:
        if not math.isnan(at):
            last = at if last is None else at + DAY * round((last - at) / DAY)
        result.append(at if last is None or math.isnan(at) else last)
    return result
