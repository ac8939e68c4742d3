"""Merges the sources of settings, and remembers where each value came from."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import InitSettingsSource, PydanticBaseSettingsSource

from latmond.core.errors import InputError
from latmond.core.files import parse_toml, read_text
from latmond.core.secrets import ENVIRONMENT
from latmond.core.text import clean
from latmond.settings.catalog import ENTRIES, ENV_PREFIX, TABLES
from latmond.settings.model import Settings, user_folder

CONFIG_VARIABLE = "LATMOND_CONFIG"
_SHARED = Path("/etc/latmond/latmond.toml")
# Kubernetes injects the last three kinds wherever a Service is named latmond.
_NOT_SETTINGS = re.compile(
    r"LATMOND_(CONFIG=|URL=|LLM_API_KEY\w*=|(\w*_)?(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=\w+://))"
)
_VARIABLES = {entry.variable.removeprefix(ENV_PREFIX): key for key, entry in ENTRIES.items()}
_MISSPELT = 0.85  # How like a setting's name a variable must be to count as a typing error.
_SECTIONS = {key.partition(".")[0] for key in ENTRIES if "." in key}


@dataclass(frozen=True)
class Loaded:
    settings: Settings
    origins: Mapping[str, str]
    file: Path | None
    warnings: tuple[str, ...] = ()

    def origin(self, key: str) -> str:
        return self.origins.get(key, "default")

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{key} (from {self.origin(key)}): {problem}")


def default_file() -> Path | None:
    if os.path.exists(own := user_folder("XDG_CONFIG_HOME", "~/.config") / _SHARED.name):
        return own
    try:
        _SHARED.stat()
    except PermissionError:
        # The service must not run without its settings, TLS among them: reading the file will say why.
        return _SHARED if os.environ.get("STATE_DIRECTORY") else None
    except OSError:
        return None
    return _SHARED


def _unknown(name: str, known: Iterable[str]) -> str:
    known = list(known)
    same_end = [key for key in known if key.endswith("." + name.rpartition(".")[2])]
    near = (
        difflib.get_close_matches(name, known, 1, 0.8)
        or same_end
        or difflib.get_close_matches(name, known, 1)
    )
    return "unknown setting" + (f"; did you mean {' or '.join(near)}?" if near else "")


def _spelled(table: dict[str, Any], origin: str) -> dict[str, Any]:
    """Keys may be written as the flags are, with hyphens."""
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in spelled:
            raise InputError(f"{name} (from {origin}): set twice")
        spelled[name] = value
    return spelled


def _from_file(table: dict[str, Any], origin: str) -> Iterable[tuple[str, Any, str]]:
    for key, value in _spelled(table, origin).items():
        if key == "llm" and isinstance(value, list):
            raise InputError(
                f"llm (from {origin}): write [llm] for one server, or [[llms]] for each of several"
            )
        if key in TABLES:
            if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
                raise InputError(f"{key} (from {origin}): write each one under [[{key}]]")
            yield key, [_spelled(each, origin) for each in value], origin
        elif isinstance(value, dict) and (value or key in _SECTIONS):
            yield from ((f"{key}.{name}", each, origin) for name, each in _spelled(value, origin).items())
        elif key in _SECTIONS:
            raise InputError(f"{key} (from {origin}): expected a section, [{key}]")
        else:
            yield key, value, origin


def _variables(environ: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    """Each variable that may be a setting, and its name without the prefix."""
    for variable, value in environ.items():
        if variable.startswith(ENV_PREFIX) and value:
            name = variable.removeprefix(ENV_PREFIX).replace("__", "_")
            if name in _VARIABLES or not _NOT_SETTINGS.match(f"{variable}={value}"):
                yield variable, name


def _from_environment(environ: Mapping[str, str]) -> Iterable[tuple[str, Any, str]]:
    for variable, name in _variables(environ):
        if name in _VARIABLES:
            yield _VARIABLES[name], environ[variable], variable


def _ignored_variables(environ: Mapping[str, str]) -> Iterable[str]:
    """Owners' scripts use the prefix too, so only a misspelt setting is refused."""
    for variable, name in _variables(environ):
        if name in _VARIABLES:
            continue
        if near := difflib.get_close_matches(name, _VARIABLES, 1, _MISSPELT):
            raise InputError(
                f"{variable} (from the environment): unknown setting; did you mean {ENV_PREFIX}{near[0]}?"
            )
        yield f"The variable {clean(variable)} is ignored, because latmond has no such setting."


def _merge(layers: list[dict[str, Any]]) -> Settings:
    """Settings that come from these layers alone. The first wins."""

    class Merged(Settings):
        @classmethod
        def settings_customise_sources(cls, *_: Any, **__: Any) -> tuple[PydanticBaseSettingsSource, ...]:
            return tuple(InitSettingsSource(cls, layer) for layer in layers)

    return Settings.model_construct(**dict(Merged()))


def _input_error(error: ValidationError, origins: Mapping[str, str]) -> InputError:
    # A misspelt key also leaves the right one missing, and is the better thing to report.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    head, *rest = first["loc"]
    key = str(head) + "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in rest)
    origin = origins.get(key) or origins[str(head)]
    problem = re.sub("^Input should be", "expected", first["msg"].removeprefix("Value error, "))
    if first["type"] == "extra_forbidden":
        problem = _unknown(str(rest[-1]), TABLES[str(head)].model_fields)
    elif first["type"] == "missing":
        problem = "is required"
    elif not isinstance(first["input"], dict | list) and not key.endswith(("url", "url_file", "api_key_env")):
        # The value is shown, except where it may hold a secret.
        key += f" = {clean(repr(first['input']), 120)}"
    return InputError(f"{key} (from {origin}): {problem}")


def _layer(items: Iterable[tuple[str, Any, str]], folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """One source, checked alone: a mistake is reported even where another source overrides it."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for key, value, origin in items:
        if key not in ENTRIES and key not in TABLES:
            raise InputError(f"{key} (from {origin}): {_unknown(key, [*ENTRIES, *TABLES])}")
        section, _, name = key.rpartition(".")
        (values.setdefault(section, {}) if section else values)[name] = value
        origins[key] = origin
    try:
        checked = Settings.__pydantic_validator__.validate_python(
            values, self_instance=Settings.model_construct(), context={"folder": folder}
        )
    except ValidationError as error:
        raise _input_error(error, origins) from error
    return checked.model_dump(exclude_unset=True), origins


def load(
    config: Path | None = None,
    flags: Mapping[str, str] | None = None,
    environ: Mapping[str, str] = ENVIRONMENT,
    only: Collection[str] = (),
) -> Loaded:
    """`flags` maps keys such as `canary.duty` to what was typed.

    `only` names the sections or top-level keys that a command needs. The rest are not read, and so a
    mistake in them does not keep the owner from asking a daemon that is running.
    """
    named = config or environ.get(CONFIG_VARIABLE)
    file = Path(os.path.expanduser(named)) if named else default_file()
    skipped: tuple[str, ...] = ()
    if only and file and not named and not os.access(file, os.R_OK):  # The service's may be root's alone.
        skipped = (f"{file} cannot be read, so the defaults are used. To use it, run this with sudo",)
        file = None

    def wanted(key: str) -> bool:
        return not only or key.partition(".")[0].replace("-", "_") in only

    layers = [
        _layer(((key, value, ENTRIES[key].flag) for key, value in (flags or {}).items()), Path()),
        _layer((item for item in _from_environment(environ) if wanted(item[0])), Path()),
    ]
    if file:
        try:
            table = parse_toml(read_text(file))
        except ValueError as error:
            origin = "--config" if config else CONFIG_VARIABLE if named else "the default place"
            raise InputError(f"settings file {file} (from {origin}): {error}") from error
        table = {key: value for key, value in table.items() if wanted(key)}
        layers.append(_layer(_from_file(table, str(file)), file.parent))
    warnings = skipped if only else tuple(_ignored_variables(environ))
    origins = {key: origin for _, each in reversed(layers) for key, origin in each.items()}
    try:
        return Loaded(_merge([values for values, _ in layers]), origins, file, warnings)
    except ValidationError as error:  # A path that was valid a moment ago has been removed.
        raise _input_error(error, origins) from error
