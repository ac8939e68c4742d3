"""Reads series from text, as `latmond analyze` does."""

import pytest

from latmond.core.errors import InputError
from latmond.workbench.analyze.series.model import Hints
from latmond.workbench.analyze.series.names import parse_unit
from latmond.workbench.analyze.series.read import read_series


def series_in(text, unit=None, **hints):
    data = text if isinstance(text, bytes) else text.encode()
    found, problems = read_series(data, Hints(unit=unit and parse_unit(unit), **hints))
    if problems:
        raise InputError(problems[0])
    return found


def values_in(text, **hints):
    return {series.name: pytest.approx(list(series.values)) for series in series_in(text, **hints)}
