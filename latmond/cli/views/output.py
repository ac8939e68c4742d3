"""How commands print. Cells are text, never markup, since many come from outside."""

import time
from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from latmond.core.text import clean


def plain(value: object, style: str = "") -> Text:
    return Text(clean(str(value), 1000), style=style)


def local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` is aligned right; that or `<` is never wrapped. Empty columns go."""
    cells = [
        [cell if isinstance(cell, Text) else plain("" if cell is None else cell) for cell in row]
        for row in rows
    ]
    kept = [index for index in range(len(headers)) if any(row[index].plain for row in cells)]
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in kept:
        right, whole = headers[index].startswith(">"), headers[index].startswith((">", "<"))
        result.add_column(
            headers[index].lstrip("<>"), justify="right" if right else "left", no_wrap=whole, overflow="fold"
        )
    for row in cells:
        result.add_row(*(row[index] for index in kept))
    return result


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def energy(joules: float) -> str:
    scale, unit = (1, "J") if joules >= 1 else (1e3, "mJ") if joules >= 1e-3 else (1e6, "µJ")
    return f"{figure(joules * scale)} {unit}"
