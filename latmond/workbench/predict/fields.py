"""Checked access to a model's metadata, from config.json or a GGUF header."""

from collections.abc import Mapping
from typing import Any

from latmond.workbench.predict.model import MAX_LAYERS

_LARGEST = 10**9


def _shown(value: Any) -> str:
    return f"the text {value[:40]!r}" if isinstance(value, str) else str(value)[:40]


def _whole(key: str, value: Any, least: int) -> int:
    if type(value) not in (int, float) or not least <= value <= _LARGEST or value != int(value):
        raise ValueError(f"`{key}` is {_shown(value)}; expected a whole number from {least} to 1e9")
    return int(value)


class Fields:
    """Each method takes a field's names in order of preference, and most raise ValueError."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def _first(self, keys: tuple[str, ...]) -> str | None:
        return next((key for key in keys if self.values.get(key) is not None), None)

    def need(self, *keys: str) -> int:
        if not (key := self._first(keys)):
            raise ValueError(f"it has no `{keys[0]}`; give --params and --quant instead")
        return _whole(key, self.values[key], 1)

    def get(self, *keys: str) -> int:
        """0 where it is missing."""
        return _whole(key, self.values[key], 0) if (key := self._first(keys)) else 0

    def hint(self, *keys: str) -> float:
        """For a field that is only informative: it gives 0, not an error, if it is missing or invalid."""
        value = self.values[key] if (key := self._first(keys)) else 0
        return value if type(value) in (int, float) and 1 <= value <= _LARGEST else 0

    def flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self.values.get(key), bool | None):
            raise ValueError(f"`{key}` is {_shown(value)}; expected true or false")
        return default if value is None else value

    def layers(self, *keys: str) -> int:
        if (count := self.need(*keys)) > MAX_LAYERS:
            raise ValueError(f"it has {count} layers, and the limit is {MAX_LAYERS}")
        return count

    def of_layer(self, key: str, layer: int) -> int:
        """A field that is one number, or one for each layer."""
        if not isinstance(value := self.values.get(key), list):
            return self.get(key)
        if layer >= len(value):
            raise ValueError(f"`{key}` has fewer entries than there are layers")
        return _whole(key, int(value[layer]) if isinstance(value[layer], bool) else value[layer], 0)
