"""From bytes to series, whatever the format."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from latmond.core.errors import InputError
from latmond.core.files import decode_text
from latmond.core.text import describe
from latmond.core.units import MIB, format_size
from latmond.workbench.analyze.series.choose import choose
from latmond.workbench.analyze.series.documents import FORMATS, as_frame, read_documents
from latmond.workbench.analyze.series.model import (
    MAX_LINE,
    MAX_SAMPLES,
    MAX_SERIES,
    Column,
    Decimal,
    Hints,
    Series,
)
from latmond.workbench.analyze.series.profilers import read_mprof, read_psrecord
from latmond.workbench.analyze.series.table import read_frame, read_table

MAX_BYTES = 128 * MIB
MAX_JSON_BYTES = 64 * MIB  # parsed whole, at several times its size
_NOT_SPACE = re.compile(r"\S")
_JSON = re.compile(r'\{\s*("\w+:?"\s*:|[}\'"]|$)|\[\s*([-\d\[\]{"]|null|NaN|$)')


def load(path: str) -> bytes:
    """`-` is standard input."""
    if path == "-" and not sys.stdin:
        raise InputError("is closed")
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or describe(error)) from error
    if len(data) > MAX_BYTES:
        raise InputError(f"is larger than {format_size(MAX_BYTES)}; split it")
    return data


def _lines(text: str) -> Iterator[str]:
    for number, line in enumerate(re.finditer(r".*\n|.+", text), 1):
        if line.end() - line.start() > MAX_LINE:
            raise InputError(
                f"has a line longer than {format_size(MAX_LINE)}, line {number}; give each sample its own"
            )
        yield line[0]


def _json_items(text: str, notes: list[str]) -> list[Any]:
    items: list[Any] = []
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, at):
        at = start.start()
        try:
            document, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if items and text[at - 1 : at + 1] == "\n{" and text.find("\n", at) < 0:
                notes.append("Left out the last line, which is cut short.")
                break
            raise InputError(f"is not valid JSON: {describe(error)}") from error
        items += document if isinstance(document, list) else [document]
    return items


def _json_columns(text: str, hints: Hints) -> list[Column]:
    notes: list[str] = []
    items = _json_items(text, notes)
    if (columns := read_documents(items)) is None:
        if not (frame := as_frame(items)):
            known = ", ".join(dict.fromkeys(name for name, *_ in FORMATS))
            raise InputError(f"is JSON, but neither a list of numbers or objects, nor from {known}")
        del items
        found = read_frame(frame, replace(hints, decimal=hints.decimal or Decimal.POINT))
        columns = list(islice(found, MAX_SERIES + 1))
    return [replace(column, notes=[*column.notes, *notes]) for column in columns]


def _columns(data: bytes, hints: Hints) -> list[Column]:
    try:
        text = decode_text(data)
    except ValueError as error:
        raise InputError(f"{error}; unpack it or save it as CSV") from error
    if not (start := text[:4096].lstrip()):
        raise InputError("is empty")
    if _JSON.match(start):
        if len(data) > MAX_JSON_BYTES:
            raise InputError(f"is more than {format_size(MAX_JSON_BYTES)} of JSON; split it")
        return _json_columns(text, hints)
    if re.match(r"CMDLINE|MEM \d", start):
        columns = read_mprof(_lines(text))
    elif re.match(r"#\s+Elapsed\s+time\s+CPU", start):
        columns = read_psrecord(_lines(text))
    else:
        columns = read_table(_lines(text), hints, None if text.endswith("\n") else text.count("\n") + 1)
    return list(islice(columns, MAX_SERIES + 1))


def read_series(data: bytes, hints: Hints) -> tuple[list[Series], list[str]]:
    """The series, and the problems of any others. Raises InputError if the whole is unusable."""
    try:
        columns = _columns(data, hints)
    except csv.Error as error:
        raise InputError(f"is not valid CSV: {error}") from error
    if len(columns) > MAX_SERIES:
        raise InputError(f"holds more than {MAX_SERIES} series")
    if any(len(column.values) > MAX_SAMPLES for column in columns):
        raise InputError(f"holds a series of more than {MAX_SAMPLES:,} samples; split it")
    return choose(columns, hints)
