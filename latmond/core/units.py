"""The one table of units, and durations and sizes as people type and read them."""

import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40


def _table(scales: dict[str, float]) -> dict[str, float]:
    return {name: float(scale) for names, scale in scales.items() for name in names.split()}


# Each name is in lower case. The micro sign and the Greek mu look alike, and people type both.
SECONDS_IN = _table(
    {"ns nsec nanos nanoseconds": 1e-9, "us µs μs usec usecs micros microseconds": 1e-6}
    | {"ms msec msecs millis millisecond milliseconds": 1e-3, "s sec secs second seconds": 1}
    | {"m min mins minute minutes": 60, "h hr hrs hour hours": 3600, "d day days": 86400}
    | {"week weeks": 7 * 86400, "year years": 365 * 86400}
)
BYTES_IN = _table(
    {"b byte bytes": 1, "kb kilobytes": 1e3, "mb megabytes": 1e6, "gb gigabytes": 1e9, "tb": 1e12}
    | {"kib ki": KIB, "mib mi": MIB, "gib gi": GIB, "tib ti": TIB}
)
PREFIXES = _table({"k": 1e3, "m": 1e6, "g b": 1e9, "t": 1e12, "p": 1e15}) | {"": 1.0}
"""The B of `7B` parameters is a billion."""
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-zµμ]*)\s*")


def parse_duration(text: str) -> float:
    """Seconds, from `0.2`, `200ms`, `5 s` or `1m30s`."""
    if re.search(r"M(?![a-zA-Z])", text):
        raise ValueError(
            "expected a duration, but M may mean months: write 1m for a minute, or 30d for a month"
        )
    text = text.strip().lower()
    terms = _TERM.findall(text)
    whole = terms and not _TERM.sub("", text)
    if whole and len(terms) == 1 and not terms[0][1]:
        return float(text)
    if not whole or any(unit not in SECONDS_IN for _, unit in terms):
        raise ValueError("expected a duration such as 0.2, 200ms, 5s or 1m30s (units: us, ms, s, m, h, d)")
    return sum(float(number) * SECONDS_IN[unit] for number, unit in terms)


def parse_size(text: str) -> float:
    """Bytes, from `4096`, `512MiB` or `1.5 GB`."""
    term = _TERM.fullmatch(text.strip().lower())
    if not term or (unit := term[2] or "b") not in BYTES_IN:
        raise ValueError("expected a size such as 512MiB or 1.5GB (units: B, kB, MB, GB, KiB, MiB, GiB)")
    return float(term[1]) * BYTES_IN[unit]


def unit_for(value: float, table: dict[str, float], *names: str) -> tuple[float, str]:
    """The scale and name of the first of these units that the value reaches, or else of the last."""
    name = next((name for name in names if abs(value) >= table[name.lower()]), names[-1])
    return table[name.lower()], name


def _scaled(value: float, table: dict[str, float], *names: str) -> str:
    scale, name = unit_for(value, table, *names)
    value /= scale
    return f"{value:.0f} {name}" if abs(value) >= 100 else f"{value:.3g} {name}"


def format_duration(seconds: float) -> str:
    """Three digits and a unit: `4.21 ms`."""
    return _scaled(seconds, SECONDS_IN, "d", "h", "min", "s", "ms", "µs")


def format_size(size: float) -> str:
    """Three digits and a unit: `1.25 GiB`."""
    return _scaled(size, BYTES_IN, "TiB", "GiB", "MiB", "KiB", "B")


def format_rate(per_second: float, unit: str) -> str:
    """Three digits and a decimal prefix: `31.9 GB/s`."""
    return _scaled(per_second, PREFIXES, "T", "G", "M", "k", "") + f"{unit}/s"
