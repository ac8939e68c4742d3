"""Follows what sets a device's usual speed: its model, its power and its software."""

from typing import NamedTuple

from latmond.model.readings import Quantity, Values


class Environment(NamedTuple):
    """What a device runs on."""

    model: str = ""
    power: str = ""
    software: str = ""


class EnvironmentTracker:
    """The last known of each, since a sensor that drops out has changed none."""

    def __init__(self, system: str) -> None:
        self.on_battery = False
        self._system = system
        self._models: dict[str, str] = {}
        self._firmware: dict[str, str] = {}
        self._modes: dict[str, str] = {}

    def observe(self, values: Values) -> None:
        self.on_battery = bool(values.get(Quantity.ON_BATTERY, {}).get((), self.on_battery))
        self._modes |= {labels[0]: labels[1] for labels in values.get(Quantity.DEVICE_POWER_MODE, {})}
        for device, model, _, firmware in values.get(Quantity.DEVICE_INFO, {}):
            self._models[device] = model or self._models.get(device, "")
            self._firmware |= {device: f"firmware {firmware}"} if firmware else {}

    def of(self, device: str) -> Environment:
        modes = (self._modes.get(part) for part in ("soc", device))
        return Environment(
            self._models.get(device, ""),
            ", ".join(["battery" if self.on_battery else "mains", *filter(None, modes)]),
            ", ".join(filter(None, [self._system, self._firmware.get(device)])),
        )
