"""Whether a Linux machine runs on its battery, and the power profile that its owner has chosen."""

import re
from pathlib import Path

from latmond.model.devices import SOC
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.files import read_optional
from latmond.sensors.options import SensorOptions
from latmond.sensors.values import readings_of

PROFILE = "firmware/acpi/platform_profile"


def _word(path: Path) -> str | None:
    text = read_optional(path, lambda data: data.decode().strip())
    return text if text and re.fullmatch(r"[\w -]{1,32}", text, re.ASCII) else None


def _on_battery(supplies: list[Path]) -> bool | None:
    # A mouse's battery has the scope Device.
    kinds = {each: _word(each / "type") for each in supplies if _word(each / "scope") != "Device"}
    batteries = [each for each, kind in kinds.items() if kind == "Battery"]
    if not batteries:
        return None
    plugs = {_word(each / "online") for each, kind in kinds.items() if kind != "Battery"} & {"0", "1", "2"}
    if plugs:
        return plugs == {"0"}
    states = {_word(each / "status") for each in batteries} - {None, "Unknown"}
    return "Discharging" in states if states else None


class PowerSupplySensor:
    name = "power"

    def __init__(self, options: SensorOptions) -> None:
        self._sysfs = options.sysfs

    def read(self, now: float) -> Sample:
        readings = readings_of(
            {Quantity.ON_BATTERY: _on_battery(list(self._sysfs.glob("class/power_supply/*")))}
        )
        if readings:
            readings += (Reading(Quantity.HAS_BATTERY, 1),)
        if profile := _word(self._sysfs / PROFILE):
            readings += (Reading(Quantity.DEVICE_POWER_MODE, 1, (SOC, profile)),)
        if not readings:
            raise UnavailableError("no battery and no power profile")
        return Sample(readings)
