"""Finds the separator, the header and the first row of data among a table's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.workbench.analyze.series import names
from latmond.workbench.analyze.series.dates import is_date, is_time_of_day
from latmond.workbench.analyze.series.model import MAX_LINE, Decimal
from latmond.workbench.analyze.series.numbers import is_compound, is_missing, is_number

HEAD_LINES = 200
ONE_COLUMN = "\x1f"  # a separator that no file has

Row = list[str]

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE))


class Cell(Enum):
    NUMBER = auto()
    DATE = auto()
    TIME_OF_DAY = auto()
    TEXT = auto()


def _type_of(cell: str) -> Cell | None:
    if is_missing(cell):
        return None
    if is_date(cell):
        return Cell.DATE
    return Cell.TIME_OF_DAY if is_time_of_day(cell) else Cell.NUMBER if is_number(cell) else Cell.TEXT


def _has_value(row: Row) -> bool:
    return any(_type_of(cell) not in (Cell.TEXT, None) for cell in row)


def usual_type(cells: Iterable[str]) -> Cell | None:
    """None if all are missing. A tie goes against text."""
    counts = Counter(filter(None, map(_type_of, cells)))
    return max(counts, key=lambda each: (counts[each], each is not Cell.TEXT), default=None)


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    for line in lines:
        if '"' in line:
            line = line.strip() if separator == " " else line
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            cells = line.split(None if separator == " " else separator)
        yield [cell.strip() for cell in cells]


def _has_decimal_commas(head: Sequence[str], decimal: Decimal | None) -> bool:
    """One column of `12,5`, which looks like two."""
    body = [line.strip() for line in head[1:]]
    if not all(is_missing(line) or (is_number(line) and line.count(",") <= 1) for line in body):
        return False
    return decimal is Decimal.COMMA or ("," not in head[0] and not is_number(head[0].strip()))


def find_separator(head: Sequence[str], decimal: Decimal | None) -> str:
    head = [line for line in head if line.strip()]
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.I)):
        return declared[1]
    body = head[len(head) // 2 :]
    compound = any(is_compound(line.strip()) for line in head)
    if compound and not re.search(r"[\t;|]|,(?! \d+:)", "".join(head)):
        return ONE_COLUMN
    found = [s for s in "\t;|," if 2 * sum(len(row) > 1 for row in split(body, s)) >= len(body) > 0]
    if found:
        # A mark that is only part of some text, as in a prompt, sets no number apart.
        separator = next((each for each in found if any(map(_has_value, split(body, each)))), found[0])
        return ONE_COLUMN if separator == "," and _has_decimal_commas(head, decimal) else separator
    rows = list(split(body, " "))
    apart = sum(sum(_type_of(cell) not in (Cell.TEXT, None) for cell in row) > 1 for row in rows)
    return " " if 2 * apart >= len(rows) else ONE_COLUMN


def _first_frame(rows: Sequence[Row]) -> Sequence[Row]:
    """Up to a second header, since the next frame may have other columns."""
    header, filled = None, False
    for at, row in enumerate(rows):
        if row and names.is_clock(row[0]):
            if filled and row[0] == header:
                return rows[:at]
            header = row[0]
        elif header and row and _type_of(row[0]) not in (Cell.TEXT, None):
            filled = True
    return rows


def _first_data_row(rows: Sequence[Row]) -> int:
    body = list(filter(_has_value, rows))
    # Without the details that an export may put above it.
    body = body[len(body) // 2 :] if len(body) < 40 else body[20:40]
    if not body:
        cells = [cell for row in rows[1:] for cell in row if re.search(r"\d", cell)]
        raise InputError("holds no numbers" + "".join(f": '{clean(cell)}' is not one" for cell in cells[:1]))
    width = Counter(map(len, body)).most_common(1)[0][0]
    types = [usual_type(row[index] for row in body if len(row) == width) for index in range(width)]

    def fits(row: Row) -> list[bool]:
        pairs = zip(map(_type_of, row), types, strict=False)
        return [found is usual for found, usual in pairs if found and usual not in (Cell.TEXT, None)]

    whole = (at for at, row in enumerate(rows) if len(row) == width and fits(row) and all(fits(row)))
    if (start := next(whole, None)) is None:
        raise InputError("holds no column of numbers")
    # A first row with a bad cell is still data, and must not pass for the header.
    for at in reversed(range(start)):
        if any(map(names.is_clock, rows[at])) or (fits(rows[at]) and not any(fits(rows[at]))):
            break
        if any(fits(rows[at])) or (rows[at] and all(map(is_missing, rows[at])) and any(rows[at])):
            start = at
    return start


def _spoils_the_first_row(upper: Row, lower: Row) -> bool:
    """In a lone column, tells a header above a bad cell from a title above a header."""
    if not (upper and lower and re.search(r"\s\d[\d.,]*$", lower[0])):
        return False
    return bool(names.unit_in_name(upper[0])) and not names.unit_in_name(lower[0])


def find_header(rows: Sequence[Row]) -> tuple[Row | None, int]:
    """The names of the columns, if there are any, and the index of the first row of data."""
    start = _first_data_row(_first_frame(rows))
    if start > 1 and len(rows[start]) == 1 and _spoils_the_first_row(*rows[start - 2 : start]):
        start -= 1
    above = [row for row in rows[:start] if not re.fullmatch(r"[-=:]*|sep=.?", "".join(row), re.I)]
    if not above or (not any(above[-1][1:]) and len(list(filter(None, rows[start]))) > 1):
        return None, start
    header = [above[-1][0].lstrip("# "), *above[-1][1:]]
    if above[-1][0] == "#" and len(header) > len(rows[start]):
        del header[0]
    units = [cell for cell in header if names.parse_unit(cell)]
    if units and len(above) > 1 and len(above[-2]) == len(header) and not any(map(names.is_clock, header)):
        pairs = list(zip(above[-2], header, strict=True))
        if all(name or not unit for name, unit in pairs):
            header = [f"{name} ({unit.strip('[]()')})" if unit in units else name for name, unit in pairs]
    return header, start
