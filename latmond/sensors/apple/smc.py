"""CPU and GPU temperature from the SMC. Its power key, `PSTR`, is the machine's and not the chip's."""

import math
import struct
from statistics import fmean

from latmond.children.supervisor import Message
from latmond.model.devices import CPU, FIRST_GPU
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.helper import Connect
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import readings_of

MODULE = "latmond.sensors.apple.smc_child"
REQUEST: Message = {"pattern": "T[peg]..|TCM[bz]", "listing_seconds": 1.0}

_DEVICES = {"Tp": CPU, "Te": CPU, "TCM": CPU, "Tg": FIRST_GPU}
"""By prefix. `TCM` is the firmware's own figure for the CPU, which on an M5 is above that of every core."""
_FLOAT = struct.Struct("<f")
_COLDEST_CELSIUS = 10
"""An unused slot, or a part that is switched off, reads lower."""
_GATED_CORE_CELSIUS = 40
"""From the M3 on, cores that are switched off can read exactly this."""


def _device(key: str) -> str | None:
    return next((device for prefix, device in _DEVICES.items() if key.startswith(prefix)), None)


class SmcSensor:
    name = "smc"

    def __init__(self, connect: Connect) -> None:
        self._link = connect(MODULE)
        self._ranges = RangeCheck()

    def read(self, now: float) -> Sample:
        if (keys := self._link.ask(REQUEST)["keys"]) is None:
            return Sample((self._ranges.reading(self.name),))
        if not (keys := [key for key in keys if key["type"] == "flt " and _device(key["name"])]):
            raise UnavailableError("the SMC has no known temperature keys")
        heat: dict[str | None, list[float]] = {CPU: [], FIRST_GPU: []}
        for key in keys:
            if key["data"] and (celsius := self._celsius(bytes.fromhex(key["data"]))) is not None:
                heat[_device(key["name"])].append(celsius)
        cores = [celsius for celsius in heat[CPU] if celsius != _GATED_CORE_CELSIUS]
        readings = readings_of({Quantity.DEVICE_TEMPERATURE: max(cores, default=None)}, CPU)
        if gpu := heat[FIRST_GPU]:
            readings += (Reading(Quantity.DEVICE_TEMPERATURE, fmean(gpu), (FIRST_GPU,)),)
        return Sample((*readings, self._ranges.reading(self.name)))

    def close(self) -> None:
        self._link.close()

    def _celsius(self, data: bytes) -> float | None:
        celsius = _FLOAT.unpack(data)[0] if len(data) == _FLOAT.size else math.nan
        if celsius <= _COLDEST_CELSIUS:
            return None
        return self._ranges.check(Quantity.DEVICE_TEMPERATURE, celsius)
