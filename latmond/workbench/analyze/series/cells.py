"""Decides what each column of a frame holds, where the form of its cells is ambiguous."""

import re
from collections.abc import Sequence
from itertools import pairwise

from latmond.core.text import clean
from latmond.workbench.analyze.series import dates, names
from latmond.workbench.analyze.series.frames import Frame
from latmond.workbench.analyze.series.layout import Cell

_MEASUREMENT = re.compile(r"^\W*\d|\d\s*(?:[mµμun]?s|[kmgt]i?b)\b", re.I)


def _is_duration(frame: Frame, index: int, has_date: bool) -> bool:
    """Tells `0:00:01.5` and `02:30` as lengths of time from times of day."""
    cells = frame.sample(index)
    if names.is_duration(frame.names[index]):
        return True
    if not has_date and len(re.findall(r"(?m)^(?:2[5-9]|[3-9]\d|\d{3,}):", frame.text(index))) > 1:
        return True
    if all(re.fullmatch(r"\d+:\d\d[.,]\d+", cell) for cell in cells):
        return True
    rises, falls = sum(a < b for a, b in pairwise(cells)), sum(a > b for a, b in pairwise(cells))
    return all(re.match(r"00?:", cell) for cell in cells) and 10 * min(rises, falls) > rises + falls


def _holds_measurements(cells: Sequence[str]) -> bool:
    return 2 * sum(len(cell) < 40 and bool(_MEASUREMENT.search(cell)) for cell in cells) > len(cells)


def _type(frame: Frame, index: int, found: Cell | None, has_date: bool) -> Cell | None:
    name, cells = frame.names[index], frame.sample(index)
    unit = names.unit_in_name(name)
    if found is Cell.TIME_OF_DAY and _is_duration(frame, index, has_date):
        return Cell.NUMBER
    if found is Cell.NUMBER and not unit:
        may_be_date = names.is_clock(name) or not (index or names.kind_in_name(name) or len(frame.names) == 1)
        if may_be_date and all(map(dates.is_date_in_digits, cells)):
            return Cell.DATE
        if has_date and frame.keys[index] == "time" and all(re.fullmatch(r"[0-2]\d{5}", c) for c in cells):
            return Cell.TIME_OF_DAY
    # Its name promises numbers, so the first cell that is none is reported.
    if found is Cell.TEXT and not names.is_clock(name) and names.kind_in_name(name):
        return Cell.NUMBER if unit and unit.kind else found
    return found


def column_types(frame: Frame) -> list[Cell | None]:
    """None for a column whose cells are all missing."""
    types = [frame.type_of(index) for index in range(len(frame.names))]
    for index, found in enumerate(types):
        types[index] = _type(frame, index, found, Cell.DATE in types)
    return types


def why_unread(frame: Frame, index: int, found: Cell | None) -> str | None:
    """A note for a column that may hold measurements, but cannot be read as numbers."""
    name, cells = frame.names[index], frame.sample(index)
    unit = names.unit_in_name(name)
    promising = unit.kind if unit else names.kind_in_name(name)
    if not cells:
        return f"The column '{clean(name)}' is not judged, because it is empty." if promising else None
    if found is Cell.DATE or not (promising or _holds_measurements(cells)):
        return None
    return f"The column '{clean(name)}' is not judged, because '{clean(cells[0])}' is not a number."
