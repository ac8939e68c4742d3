"""The settings as a flat list, with the name that each has as a flag and in the environment."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from latmond.settings.canary import ExtraCanary
from latmond.settings.kinds import Kind, Section
from latmond.settings.llm import Llm
from latmond.settings.model import Settings

ENV_PREFIX = "LATMOND_"
TABLES: dict[str, type[Section]] = {"canaries": ExtraCanary, "llms": Llm}
"""The settings that are lists of tables, which only a file can hold."""


@dataclass(frozen=True)
class Entry:
    key: str
    field: FieldInfo

    @property
    def flag(self) -> str:
        separator = "." if self.key == "web.config_file" else "-"  # Exporters call it --web.config.file.
        return "--" + self.key.replace("_", separator)

    @property
    def variable(self) -> str:
        return ENV_PREFIX + self.key.replace(".", "_").upper()

    @property
    def description(self) -> str:
        return " ".join((self.field.description or "").split())

    @property
    def kind(self) -> Kind:
        return next(_kinds([*reversed(self.field.metadata), self.field.annotation]))

    def show(self, value: object) -> str:
        return "" if value is None else self.kind.show(value)

    def value_in(self, settings: BaseModel) -> Any:
        return functools.reduce(getattr, self.key.split("."), settings)


def _kinds(parts: list[Any]) -> Iterator[Kind]:
    for part in parts:
        if isinstance(part, Kind):
            yield part
        elif get_origin(part) is Literal:
            yield Kind(", ".join(get_args(part)))
        else:
            yield from _kinds(list(get_args(part)))


def _entries(model: type[BaseModel], prefix: str = "") -> Iterator[Entry]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, Section):
            yield from _entries(type(field.default), f"{name}.")
        elif name not in TABLES:
            yield Entry(prefix + name, field)


ENTRIES = {entry.key: entry for entry in _entries(Settings)}
CANARY_ENTRIES = {entry.key: entry for entry in _entries(ExtraCanary)}
