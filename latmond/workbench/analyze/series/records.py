"""JSON that is a table: an object for each row, or a list for each column."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from latmond.core.errors import InputError
from latmond.workbench.analyze.series.frames import Frame
from latmond.workbench.analyze.series.model import MAX_SERIES

_MAX_CELLS = 50_000_000  # Every key is a cell in every row, even in the rows that lack it.
_DEPTH = 8


def _fields(record: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Those of an inner object are named like `usage.output_tokens`."""
    for key, value in record.items():
        if isinstance(value, dict) and depth < _DEPTH:
            yield from _fields(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return "[…]"
    return "" if value is None else str(value).replace("\n", " ").strip()


def _records(items: Sequence[Any]) -> Sequence[Any]:
    if len(items) != 1 or not isinstance(items[0], dict):
        return items
    lists = {key: value for key, value in _fields(items[0]) if isinstance(value, list) and value}
    tables = [value for value in lists.values() if isinstance(value[0], dict)]
    if len(tables) > 1:
        raise InputError("holds several lists of objects; save the one to judge as a file of its own")
    if tables:
        return tables[0]
    return [
        {key: value for key, value in zip(lists, row, strict=True) if value is not None}
        for row in zip_longest(*lists.values())
    ]


def as_frame(items: Sequence[Any]) -> Frame | None:
    """None if the items are no table."""
    records = _records(items)
    if not all(isinstance(record, dict) for record in records):
        return None
    header = list(dict.fromkeys(key for record in records for key, _ in _fields(record)))
    if not header:
        return None
    if len(header) > MAX_SERIES or len(header) * len(records) > _MAX_CELLS:
        raise InputError(f"has {len(header):,} different keys in {len(records):,} objects; keep fewer keys")
    frame = Frame(header, len(header), row_name="record")
    for number, record in enumerate(records, 1):
        fields = dict(_fields(record))
        frame.add([_cell(fields.get(key)) for key in header], number)
    return frame
