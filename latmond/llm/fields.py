"""Takes values from a server's JSON, trusting none of its types."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

_LARGEST = 1e18


def part(value: Any, key: str) -> dict[str, Any]:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def rows(value: Any, key: str | None = None) -> list[dict[str, Any]]:
    found = value.get(key) if key and isinstance(value, dict) else value
    return [row for row in found if isinstance(row, dict)] if isinstance(found, list) else []


def number(value: Any, key: str, scale: float = 1) -> float | None:
    found: Any = value.get(key) if isinstance(value, dict) else None
    return found * scale if type(found) in (int, float) and 0 <= found < _LARGEST else None


def text(value: Any, key: str) -> str:
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, str) else ""


def timestamp(value: Any, key: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text(value, key)).timestamp()
    return None


def per_second(count: float | None, seconds: float | None) -> float | None:
    return count / seconds if count and seconds and count >= 1 and seconds >= 1e-6 else None


def metric(exposition: bytes, name: str, label: str = "") -> float | None:
    """The sum of its series, or of those with this `name="value"`, in Prometheus's text format."""
    line = rb"^%b(\{.*\})? (\d{1,18}(?:\.\d+)?(?:e[+-]?[01]?\d)?)\s" % re.escape(name.encode())
    series = re.findall(line, exposition + b"\n", re.MULTILINE)
    found = [float(value) for labels, value in series if label.encode() in labels]
    return sum(found) if found else None
