"""A record as the JSON that a row holds, and back."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from latmond.detect.latency.baseline import Baseline
from latmond.detect.leak.detector import LeakDetector
from latmond.detect.requests.judge import check_state
from latmond.model.records import BaselineRecord, Heartbeat, Incident, LeakRecord, Pause

T = TypeVar("T")
_FURTHEST_TIMESTAMP = 1e11  # About the year 5000. Much beyond it, no date can be printed.

_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


def escaped(text: str) -> str:
    """SQLite refuses the lone surrogates that stand for undecodable bytes. JSON reads these escapes back."""
    return text.encode(errors="backslashreplace").decode()


def encode(record: object) -> str:
    """The JSON of `Conditions` is a primary key, so the spelling must not change.

    Pydantic's own JSON would refuse a lone surrogate, and write an infinity as null.
    """
    fields = _adapter(type(record)).dump_python(record, exclude_none=True)
    return escaped(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))


def decode(kind: type[T], stored: str | bytes) -> T:
    """Raises ValueError."""
    try:
        record: T = _adapter(kind).validate_python(json.loads(stored))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'record'}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError("it is not JSON") from error
    return record


def _check_dates(*timestamps: float | None) -> None:
    if not all(each is None or abs(each) < _FURTHEST_TIMESTAMP for each in timestamps):
        raise ValueError("it holds an impossible date")


def check(record: object) -> None:
    """Raises ValueError for a record that latmond cannot use, such as a detector's of another version."""
    match record:
        case Incident():
            _check_dates(record.started, record.ended)
        case Heartbeat():
            _check_dates(record.timestamp)
        case Pause():
            _check_dates(record.until)
        case LeakRecord():
            LeakDetector.restore(record.state, record.last_at)
        case BaselineRecord():
            _check_dates(record.updated)
            if not all(0 < each.seconds < math.inf for each in (record, record.reference) if each):
                raise ValueError("it holds an impossible latency")
            (check_state if record.of_requests else Baseline.restore)(record.state)
