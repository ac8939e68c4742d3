"""Durations and sizes, as people type and read them."""

import re

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_SECONDS = {
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "m": 60.0,
    "min": 60.0,
    "h": 3600.0,
    "d": 86400.0,
}
_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": KIB, "mib": MIB, "gib": GIB, "tib": TIB}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-zµ]*)\s*")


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
    if not whole or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError("expected a duration such as 0.2, 200ms, 5s or 1m30s (units: us, ms, s, m, h, d)")
    return sum(float(number) * _SECONDS[unit] for number, unit in terms)


def parse_size(text: str) -> float:
    """Bytes, from `4096`, `512MiB` or `1.5 GB`."""
    term = _TERM.fullmatch(text.strip().lower())
    if not term or (unit := term[2] or "b") not in _BYTES:
        raise ValueError("expected a size such as 512MiB or 1.5GB (units: B, kB, MB, GB, KiB, MiB, GiB)")
    return float(term[1]) * _BYTES[unit]


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    scale, name = next((unit for unit in units if abs(value) >= unit[0]), units[-1])
    value /= scale
    return f"{value:.0f} {name}" if abs(value) >= 100 else f"{value:.3g} {name}"


def format_duration(seconds: float) -> str:
    """Three digits and a unit: `4.21 ms`."""
    return _scaled(seconds, ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs")))


def format_size(size: float) -> str:
    """Three digits and a unit: `1.25 GiB`."""
    return _scaled(size, ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")))


def format_rate(per_second: float, unit: str) -> str:
    """Three digits and a decimal prefix: `31.9 GB/s`."""
    prefixes = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
    return _scaled(per_second, tuple((scale, f"{prefix}{unit}/s") for scale, prefix in prefixes))
