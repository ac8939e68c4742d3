"""What holds a Mac's chip back: heat, the battery and the power mode."""

from latmond.model.devices import SOC
from latmond.model.readings import Quantity, Reading, Sample
from latmond.sensors.apple.system import SystemReader
from latmond.sensors.helper import Link
from latmond.sensors.throttling import ThrottledTime
from latmond.sensors.values import readings_of

_HEAVY, _SLEEPING = 2, 4
_EXTERNAL_POWER, _VALID, _HAS_BATTERY = 1 << 16, 1 << 19, 1 << 22


class ThermalSensor(SystemReader):
    name = "thermal"

    def __init__(self, system: Link) -> None:
        super().__init__(system)
        self._throttled = ThrottledTime[str]()

    def read(self, now: float) -> Sample:
        engaged = {}
        try:
            if (level := self.require("thermal_pressure")) > _SLEEPING:
                raise ValueError(f"unknown thermal pressure level {level}")
            engaged["thermal"] = level >= _HEAVY
        finally:
            seconds = self._throttled.update(now, {}, engaged)  # An outage is not time throttled.
        throttled = Reading(Quantity.DEVICE_THROTTLED, seconds["thermal"], (SOC, "thermal"))
        return Sample((Reading(Quantity.THERMAL_PRESSURE_LEVEL, level), throttled))


class PowerSourceSensor(SystemReader):
    name = "power_source"

    def read(self, now: float) -> Sample:
        # The tests that IOKit's IOPSGetTimeRemainingEstimate and IOPSGetSupportedPowerSources make.
        bits = self.require("power_source")
        values = {
            Quantity.ON_BATTERY: int(bits & (_EXTERNAL_POWER | _VALID) == _VALID),
            Quantity.HAS_BATTERY: 1 if bits & _HAS_BATTERY else None,
            Quantity.DARK_WAKE: dark if (dark := self.optional("dark_wake")) in (0, 1) else None,
        }
        return Sample(readings_of(values))


class PowerModeSensor(SystemReader):
    name = "power_mode"

    def read(self, now: float) -> Sample:
        mode = next((mode for mode in ("low_power", "high_power") if self.require(mode)), "automatic")
        return Sample((Reading(Quantity.DEVICE_POWER_MODE, 1, (SOC, mode)),))
