"""The logs of mprof and psrecord."""

import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from latmond.core.errors import InputError
from latmond.core.text import clean
from latmond.core.units import MIB
from latmond.workbench.analyze.series.model import Column, SeriesKind, Unit

_MIB = Unit(SeriesKind.MEMORY, MIB)


def _numbers(line: str, number: int, fields: slice, layout: str) -> list[float]:
    """All NaN for a last line that is still being written. Both tools end a whole one with decimals."""
    cells, count = line.split()[fields], fields.stop - fields.start
    if not line.endswith("\n") and (len(cells) < count or "." not in cells[-1]):
        return [math.nan] * count
    with suppress(ValueError):
        if len(cells) == count:
            return [float(cell) for cell in cells]
    raise InputError(f"line {number}: expected {layout}, not '{clean(line)}'")


def read_mprof(lines: Iterator[str]) -> Iterator[Column]:
    """A series for each run, since mprof appends to a file that is already there."""
    name, sizes, times = "memory", array("d"), array("d")
    for number, line in enumerate(lines, 1):
        if line.startswith("CMDLINE"):
            if sizes:
                yield Column(name, sizes, _MIB, times, dated=True)
            name, sizes, times = line.removeprefix("CMDLINE").strip() or "memory", array("d"), array("d")
        elif line.startswith("MEM "):
            size, at = _numbers(line, number, slice(1, 3), "MEM, MiB and a time")
            sizes.append(size)
            times.append(at)
    if sizes:
        yield Column(name, sizes, _MIB, times, dated=True)


def read_psrecord(lines: Iterator[str]) -> Iterator[Column]:
    """The plain log. Its CSV is read as a table."""
    times, real, virtual = array("d"), array("d"), array("d")
    for number, line in enumerate(islice(lines, 1, None), 2):
        if line.strip() and not line.lstrip().startswith(("#", "Process finished")):
            at, _, resident, mapped = _numbers(line, number, slice(0, 4), "a time, CPU and two sizes")
            times.append(at)
            real.append(resident)
            virtual.append(mapped)
    yield Column("Real (MB)", real, _MIB, times, position=3)
    yield Column("Virtual (MB)", virtual, _MIB, times, position=4)
