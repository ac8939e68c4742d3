"""Linux pressure stalls: the time that tasks spent waiting for the CPU, for memory or for I/O."""

import errno
import re

from latmond.core.rates import Rates
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.files import read_required
from latmond.sensors.options import SensorOptions

RESOURCES = ("cpu", "memory", "io")
_LINE = re.compile(rb"^(some|full) .*\btotal=(\d{1,18})$", re.MULTILINE)
# With psi=0 some kernels have the files, and refuse to read them.
_ABSENT = (errno.ENOENT, errno.EOPNOTSUPP)


def parse_pressure(data: bytes) -> dict[str, float]:
    """Seconds by scope, from lines like `some avg10=0.10 avg60=0.21 avg300=0.31 total=4528494`."""
    stalled = {scope.decode(): int(microseconds) / 1e6 for scope, microseconds in _LINE.findall(data)}
    if not stalled:
        raise ValueError("expected a line of stall times")
    return stalled


class PressureSensor:
    """One for each resource, so that a file that breaks shows as a sensor down and costs no other."""

    def __init__(self, options: SensorOptions, resource: str) -> None:
        self.name = f"{resource}_pressure"
        self._resource = resource
        self._path = options.procfs / "pressure" / resource
        self._rates: Rates[str] = Rates()

    def read(self, now: float) -> Sample:
        try:
            stalled = read_required(self._path, parse_pressure)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            why = f"no {self._path}: needs Linux 4.20 with CONFIG_PSI, and on some kernels psi=1"
            raise UnavailableError(why) from None
        # The kernel leaves this one undefined for the whole system, and prints 0.
        if self._resource == "cpu" and stalled.get("full") == 0:
            del stalled["full"]
        readings = [
            Reading(Quantity.PRESSURE_STALLED, n, (self._resource, scope)) for scope, n in stalled.items()
        ]
        if (share := self._rates.update(now, stalled).get("some")) is not None:
            # `now` is taken a little before the file is read, so a full stall can come out above 1.
            readings.append(Reading(Quantity.PRESSURE_RATIO, min(share, 1.0), (self._resource,)))
        return Sample(tuple(readings))
