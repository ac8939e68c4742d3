"""The kinds of value that a setting takes, each read as people type it and shown the same way."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationInfo,
    WrapValidator,
)

from latmond.core.address import split_address
from latmond.core.text import NAME_LIMIT
from latmond.core.units import TIB, format_duration, format_size, parse_duration, parse_size

MAX_NAMES = 50


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


@dataclass(frozen=True)
class Kind:
    """Marks a type with its name in the manual, and with how to print a value."""

    name: str
    show: Callable[[Any], str] = str


def _number(parse: Callable[[str], float], low: float, high: float, kind: Kind) -> BeforeValidator:
    def read(value: object) -> float:
        if isinstance(value, str):
            value = parse(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
            raise ValueError(f"expected a {kind.name} from {kind.show(low)} to {kind.show(high)}")
        return value

    return BeforeValidator(read)


def _plain(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")  # In no range, so the caller says what it expects.


def bounded(low: float, high: float) -> tuple[BeforeValidator, Kind]:
    kind = Kind("number", "{:g}".format)
    return _number(_plain, low, high, kind), kind


def whole(low: int, high: int) -> tuple[BeforeValidator, Kind]:
    kind = Kind("whole number")
    return _number(_plain, low, high, kind), kind


def _percent(text: str) -> float:
    text = text.strip()
    return _plain(text[:-1]) / 100 if text.endswith("%") else _plain(text)


def read_path(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("expected a path")
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        raise ValueError("no such home directory") from None
    return (Path((info.context or {}).get("folder", "")) / path).absolute()


def _checked(test: Callable[[Path], bool], complaint: str) -> AfterValidator:
    def check(path: Path) -> Path:
        try:
            passed = test(path)
        except OSError as error:
            raise ValueError(error.strerror) from error
        if not passed:
            raise ValueError(complaint)
        return path

    return AfterValidator(check)


def _address(value: object) -> str:
    split_address(str(value))
    return str(value).strip()


def _names(value: object) -> list[str]:
    if isinstance(value, str):
        try:
            value = json.loads(value) if re.match(r'\s*\[\s*["\]]', value) else value.split(",")
        except ValueError:
            value = None
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError('expected a list of names, such as ["ollama", "llama-*"] or ollama,llama-*')
    if len(value) > MAX_NAMES:
        raise ValueError(f"at most {MAX_NAMES} names")
    return [name.strip() for name in value if name.strip()]


def _label(value: str) -> str:
    if not re.fullmatch(rf"\w[\w.+-]{{0,{NAME_LIMIT - 1}}}", value):
        raise ValueError(f"expected up to {NAME_LIMIT} letters, digits and . _ + -")
    return value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


_DURATION = Kind("duration", format_duration)
_TIMEOUT = Kind("duration or never", lambda value: "never" if value == math.inf else format_duration(value))
_SIZE = Kind("size", format_size)
_SHARE = Kind("share", "{:g}".format)

AnyCase = BeforeValidator(_word)
Duration = Annotated[float, _number(parse_duration, 0.01, 86400, _DURATION), _DURATION]
DurationOrNever = Annotated[
    float,
    _number(parse_duration, 0.01, 86400, _DURATION),
    WrapValidator(lambda value, check: math.inf if _word(value) in ("never", math.inf) else check(value)),
    PlainSerializer(lambda value: "never" if value == math.inf else value, when_used="json"),
    _TIMEOUT,
]
Size = Annotated[float, _number(parse_size, 0, TIB, _SIZE), _SIZE]
Share = Annotated[float, _number(_percent, 0.0001, 1, _SHARE), _SHARE]
Factor = Annotated[float, *bounded(1, 1000)]
Count = Annotated[int, *whole(0, 100)]
Switch = Annotated[bool, Kind("on or off", lambda value: "on" if value else "off")]
AnyPath = Annotated[Path, BeforeValidator(read_path), Kind("path")]
Folder = Annotated[AnyPath, _checked(Path.is_dir, "no such directory")]
NewFolder = Annotated[AnyPath, _checked(lambda path: path.is_dir() or not path.exists(), "not a directory")]
Address = Annotated[str, BeforeValidator(_address), Kind("address")]
Names = Annotated[tuple[str, ...], BeforeValidator(_names), Kind("names", ",".join)]
Label = Annotated[str, AfterValidator(_label), Kind("name")]
