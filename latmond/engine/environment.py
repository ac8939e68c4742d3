"""Follows what sets a device's usual speed: its model, its power and its software."""

from typing import NamedTuple

from latmond.model.devices import SOC, devices_in
from latmond.model.readings import Quantity, Values


class Environment(NamedTuple):
    model: str = ""
    power: str = ""
    software: str = ""


class EnvironmentTracker:
    """Keeps the last known value of each, since a sensor that drops out has changed none of them."""

    def __init__(self) -> None:
        self.on_battery = False
        self.system = ""
        self.models: dict[str, str] = {}
        self._firmware: dict[str, str] = {}
        self._modes: dict[str, str] = {}

    def observe(self, values: Values) -> None:
        self.on_battery = bool(values.get(Quantity.ON_BATTERY, {}).get((), self.on_battery))
        self._modes |= {device: mode for device, mode in values.get(Quantity.DEVICE_POWER_MODE, {})}  # noqa: C416
        for name, device in devices_in(values).items():
            self.models[name] = device.model or self.models.get(name, "")
            self._firmware |= {name: f"firmware {device.firmware}"} if device.firmware else {}

    def of(self, device: str) -> Environment:
        modes = (self._modes.get(part) for part in (SOC, device))
        return Environment(
            self.models.get(device, ""),
            ", ".join(["battery" if self.on_battery else "mains", *filter(None, modes)]),
            ", ".join(filter(None, [self.system, self._firmware.get(device)])),
        )
