"""Finds the column that tells when each row was measured."""

import math
import operator
import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.workbench.analyze.series import dates, names
from latmond.workbench.analyze.series.frames import Frame
from latmond.workbench.analyze.series.layout import Cell
from latmond.workbench.analyze.series.model import Column, Hints, SeriesKind

_UNIX_YEARS = (9e8, 4.2e9)  # 1998 to 2103
_SERIAL_YEARS = (36526, 73050)  # 2000 to 2099, in a spreadsheet's days
_SERIAL_1970 = 25569
_LONG_RISE = 20  # rows; latencies that scatter never rise so often in a row


@dataclass(frozen=True)
class RowTimes:
    index: int | None = None
    times: Sequence[float] | None = None
    dated: bool = False
    note: str | None = None
    hour_index: int | None = None
    """Of the times of day, if they are apart from the dates."""


def find_column(frame: Frame, wanted: str, option: str) -> int:
    """By its name, or by its number from 1."""
    for index, name in enumerate(frame.names):
        if wanted.strip().casefold() in (name.casefold(), str(index + 1)):
            return index
    raise InputError(f"{option} {wanted}: there is no such column, only {', '.join(frame.names)}")


def rises_and_falls(values: Sequence[float] | Sequence[str]) -> tuple[int, int]:
    return sum(map(operator.lt, values, values[1:])), sum(map(operator.gt, values, values[1:]))


def _in_order(values: Sequence[float], share: float) -> bool:
    rises, falls = rises_and_falls(values)
    return max(rises, falls) >= max(1, share * (rises + falls))


def _first(values: Sequence[float]) -> float:
    return next(filter(math.isfinite, values), math.nan)


def _ticks_since_1970(value: float) -> float | None:
    """How many there are in a second, if this can be a Unix time."""
    return next(
        (ticks for ticks in (1, 1e3, 1e6, 1e9) if _UNIX_YEARS[0] < value / ticks < _UNIX_YEARS[1]), None
    )


def is_running_time(column: Column) -> bool:
    """It looks like a latency, but tells how late it is: `elapsed_s`, `cpu_time_s` or `started_ms`."""
    unit, kind = names.column_unit(column), names.column_kind(column)
    if (
        kind is not SeriesKind.LATENCY
        or names.is_latency(column.name)
        or not (column.named and column.position)
    ):
        return False
    if unit and _UNIX_YEARS[0] < _first(column.values) * unit.scale < _UNIX_YEARS[1]:
        return True
    rises, falls = rises_and_falls(column.values)
    if names.is_clock(column.name):  # It may start again with each run.
        return max(rises, falls) >= max(min(_LONG_RISE, len(column.values) - 1), 0.9 * (rises + falls), 2)
    return max(rises, falls) >= max(_LONG_RISE, len(column.values) / 2) and not min(rises, falls)


def _is_clock(column: Column, alone: bool) -> bool:
    if names.is_stamp(column.name):
        return True
    if alone:
        return False
    unix = _ticks_since_1970(_first(column.values)) is not None
    if names.is_clock(column.name):
        if column.problem and not names.kind_in_name(column.name):
            return True
        # An `epoch` that is no Unix time counts the rounds of a training run.
        return unix or (_in_order(column.values, 0.9) and not names.is_counter(column.name))
    nameless = not (names.column_unit(column) or names.kind_in_name(column.name))
    return column.position == 1 and nameless and unix and _in_order(column.values, 0.9)


def _unknown(name: str, cell: str) -> str:
    times = f"The times in '{clean(name)}', such as '{clean(cell)}',"
    return f"{times} are in no known form, so rows are taken in order."


def _from_numbers(index: int, column: Column) -> RowTimes:
    if column.problem:
        raise InputError(column.problem)
    values, first = column.values, _first(column.values)
    unit = names.column_unit(column)
    ticks = _ticks_since_1970(first)
    if ticks and (not unit or unit.kind is not SeriesKind.LATENCY or first * unit.scale > _UNIX_YEARS[0]):
        return RowTimes(index, array("d", (value / ticks for value in values)), dated=True)
    if not unit and _SERIAL_YEARS[0] < first < _SERIAL_YEARS[1]:
        step = abs(_first(values[::-1]) - first) / max(1, len(values) - 1)
        if "date" in names.words(column.name) or (step < 0.5 and "elapsed" not in names.words(column.name)):
            times = array("d", (round((value - _SERIAL_1970) * dates.DAY, 3) for value in values))
            return RowTimes(index, times, True, f"Read '{column.name}' as a spreadsheet's serial dates.")
    if unit and unit.kind is SeriesKind.LATENCY:
        return RowTimes(index, array("d", (value * unit.scale for value in values)))
    if "date" in names.words(column.name) or abs(first) > _UNIX_YEARS[0]:
        return RowTimes(index, note=_unknown(column.name, f"{first:.16g}"))
    known = column.name == "elapsed_time"  # psrecord's
    return RowTimes(index, values, note=None if known else f"Read '{column.name}' as seconds.")


def _from_text(frame: Frame, day: int | None, hour: int | None, hints: Hints) -> RowTimes:
    hours = None if hour is None else dates.parse_times_of_day(frame.cells(hour), frame.place)
    if day is None:
        if hour is not None and not hints.time_column and re.fullmatch(r"00?:\d\d", frame.sample(hour)[0]):
            note = (
                f"The times in '{frame.names[hour]}' could be hours or minutes, so they are not used."
                " For hours and minutes, name that column with --time-column."
                " For minutes and seconds, call it 'elapsed'."
            )
            return RowTimes(hour, note=note)
        return RowTimes(hour, dates.across_midnight(hours or ()))
    days = dates.parse_dates(frame.cells(day), frame.place, hints.dates)
    if hours and not any(at % dates.DAY > 0 for at in days):
        return RowTimes(day, array("d", map(sum, zip(days, hours, strict=True))), dated=True, hour_index=hour)
    return RowTimes(day, days, dated=True)


def find_clock(
    frame: Frame, types: Sequence[Cell | None], numeric: Mapping[int, Column], hints: Hints
) -> RowTimes:
    day, hour = (types.index(each) if each in types else None for each in (Cell.DATE, Cell.TIME_OF_DAY))
    if hints.time_column:
        index = find_column(frame, hints.time_column, "--time-column")
        if index in numeric:
            return _from_numbers(index, numeric[index])
        day, hour = (day, index) if types[index] is Cell.TIME_OF_DAY else (index, hour)
    if day is not None or hour is not None:
        return _from_text(frame, day, hour, hints)
    clocks = [index for index, column in numeric.items() if _is_clock(column, alone=len(numeric) == 1)]
    if clocks:
        index = max(clocks, key=lambda each: names.is_stamp(frame.names[each]))
        return _from_numbers(index, numeric[index])
    first = numeric.get(0)
    if first and not first.named and len(numeric) > 1 and all(a < b for a, b in pairwise(first.values)):
        return RowTimes(
            0, note="Column 1 only rises, and is left out. If it is seconds, pass --time-column 1."
        )
    for index, name in enumerate(frame.names):
        if types[index] is Cell.TEXT and names.is_clock(name):
            return RowTimes(index, note=_unknown(name, frame.sample(index)[0]))
    # A column that holds nothing but a unit's name, such as `minutes`.
    if first and len(numeric) > 1 and names.parse_unit(first.name) and is_running_time(first):
        return _from_numbers(0, first)
    return RowTimes()
