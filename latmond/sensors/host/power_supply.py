"""Whether a Linux machine runs on its battery, and the power modes that its owner has chosen."""

import re
from pathlib import Path

from latmond.model.devices import CPU, SOC
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.files import read_optional
from latmond.sensors.options import SensorOptions
from latmond.sensors.values import readings_of

_POLICY = "devices/system/cpu/cpufreq/policy0"
MODE_FILES = {
    SOC: ("firmware/acpi/platform_profile", "class/ec_su_axb35/apu/power_mode"),
    CPU: (f"{_POLICY}/scaling_governor", f"{_POLICY}/energy_performance_preference"),
}
"""The words in these files, joined, are the device's mode."""


def _word(path: Path | str) -> str | None:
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
        self._words: dict[str, str] = {}

    def _mode(self, files: tuple[str, ...]) -> str:
        """A file that cannot be read keeps its last word, since each mode has baselines of its own."""
        for name in files:
            if word := _word(f"{self._sysfs}/{name}"):
                self._words[name] = word
        return "/".join(self._words[name] for name in files if name in self._words)

    def read(self, now: float) -> Sample:
        readings = readings_of(
            {Quantity.ON_BATTERY: _on_battery(list(self._sysfs.glob("class/power_supply/*")))}
        )
        if readings:
            readings += (Reading(Quantity.HAS_BATTERY, 1),)
        for device, files in MODE_FILES.items():
            if mode := self._mode(files):
                readings += (Reading(Quantity.DEVICE_POWER_MODE, 1, (device, mode)),)
        if not readings:
            raise UnavailableError("no battery and no power profile")
        return Sample(readings)
