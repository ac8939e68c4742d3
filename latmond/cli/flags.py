"""A flag for every setting, made from the settings' model only when a command needs them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from latmond.settings.load import Loaded

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", readable=False, help="The settings file, in TOML. Also LATMOND_CONFIG."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def option(metavar: str, text: str, *flags: str, **limits: Any) -> Any:
    """Without a flag, it is named after its parameter."""
    return typer.Option(*flags, metavar=metavar, help=text, **limits)


def _remember(key: str) -> Callable[[typer.Context, Any], None]:
    def remember(ctx: typer.Context, value: Any) -> None:
        if isinstance(value, list | tuple):  # A flag that may be repeated.
            value = " ".join(value) if value else None
        if value is not None:
            ctx.meta.setdefault(__name__, {})[key] = value

    return remember


@functools.cache
def _setting_flags() -> list[Any]:
    from latmond.settings.catalog import ENTRIES

    parameters = []
    for key, entry in ENTRIES.items():
        default = entry.show(entry.field.get_default(call_default_factory=True))
        kind = entry.kind.name
        flag = typer.Option(
            None,
            entry.flag,
            metavar=kind.replace(", ", "|") if "," in kind else kind.split()[-1].upper(),
            help=entry.description + (f"  [default: {default}]" if default else ""),
            callback=_remember(key),
            expose_value=False,
        )
        name = key.replace(".", "_")
        takes = list[str] if key == "notify.url" else str
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=flag, annotation=takes)
        )

    def carrier() -> None:
        """Typer makes options only from a function's signature."""

    carrier.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False)
    app.command()(carrier)
    return typer.main.get_command(app).params


class SettingsCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        *own, help_option = super().get_params(ctx)
        return [*own, *_setting_flags(), help_option]


def load_settings(ctx: typer.Context, config: Path | None) -> "Loaded":
    from latmond.settings.load import load

    return load(config, ctx.meta.get(__name__))
