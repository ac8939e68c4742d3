"""From bytes to series, whatever the format."""

import codecs
import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.core.units import MIB, format_size
from latmond.series.choose import choose
from latmond.series.documents import read_documents
from latmond.series.model import MAX_SAMPLES, MAX_SERIES, Column, Hints, Series
from latmond.series.profilers import read_mprof, read_psrecord
from latmond.series.table import read_table

MAX_BYTES = 128 * MIB
MAX_JSON_BYTES = 64 * MIB  # parsed whole, at several times its size
MAX_LINE = MIB
_SPACE = re.compile(r"(?:\s|```\w*)*")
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


def _text(data: bytes) -> io.TextIOWrapper:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(io.BytesIO(data), "utf-16" if wide else "utf-8-sig", errors="replace")


def _lines(data: bytes) -> Iterator[str]:
    text = _text(data)
    while line := text.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise InputError(f"has a line longer than {format_size(MAX_LINE)}; give each sample its own")
        yield line


def _after_space(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at


def _json_items(text: str) -> list[Any]:
    items: list[Any] = []
    decoder, at = json.JSONDecoder(), 0
    while (at := _after_space(text, at)) < len(text):
        try:
            document, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not valid JSON: {describe(error)}") from error
        items += document if isinstance(document, list) else [document]
    return items


def _columns(data: bytes, hints: Hints) -> list[Column]:
    start = _text(data).read(4096)
    if "\0" in start:
        raise InputError(
            "is not text in UTF-8, or in UTF-16 with a byte-order mark; unpack it or save it as CSV"
        )
    if not (start := start[_after_space(start, 0) :]):
        raise InputError("is empty")
    if _JSON.match(re.sub(r"\A(//.*\n\s*)+", "", start)):
        if len(data) > MAX_JSON_BYTES:
            raise InputError(f"is more than {format_size(MAX_JSON_BYTES)} of JSON; split it")
        return read_documents(_json_items(_text(data).read()))
    if start.startswith(("CMDLINE", "MEM ")):
        columns = read_mprof(_lines(data))
    elif re.match(r"#\s+Elapsed\s+time\s+CPU", start):
        columns = read_psrecord(_lines(data))
    else:
        columns = read_table(_lines(data), hints)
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
