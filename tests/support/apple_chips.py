"""A synthetic Apple chip behind the links of the `ioreport` and `smc` sensors. By default a busy M4 Pro.

`IOReportSensor(Chip().connect)` works as it is: each IOReport request first lets `step` seconds pass.
"""

import json
import re
import struct
from dataclasses import dataclass

from latmond.model.readings import UnavailableError
from latmond.sensors.apple import ioreport, smc

TICKS = 24_000_000
NO_VALUE = -(2**63)
_PER_JOULE = {"mJ": 1e3, "uJ": 1e6, "nJ": 1e9}


@dataclass
class Rail:
    name: str
    watts: float
    unit: str = "mJ"
    group: str = "Energy Model"
    joules: float = 5000.0
    shown: int = 0
    stamp: int | None = None


def m4_pro_rails():
    return [
        Rail("PCPU", 11),
        Rail("CPU Energy", 12),
        Rail("GPU", 19),
        Rail("GPU SRAM", 1),
        Rail("ANE", 2),
        Rail("DRAM", 3),
        Rail("GPU Energy", 20, "nJ"),
    ]


class Chip:
    """Change its attributes between reads."""

    modules = (ioreport.MODULE, smc.MODULE)

    def __init__(self, rails=None, step=1.0):
        self.rails = m4_pro_rails() if rails is None else rails
        self.step = step
        self.batch_seconds = None
        """How often the mJ rails are published. None is on each read, and infinity is never."""
        self.stamps = "kept"
        """Or "missing", or "running" for stamps that advance while the values are frozen."""
        self.shares = {
            ("GPU Stats", "GPUPH"): {"OFF": 0.25, "P1": 0, "P2": 0.25, "P3": 0.5, "P4": 0},
            ("SoC Stats", "ANE"): {"ACT": 0.4, "INACT": 0.6},
        }
        self.clocks = [0, 400_000_000, 900_000_000, 1_500_000_000]
        self.temperatures = {"Te05": 48.0, "Tg0G": 60.0, "Tg0H": 64.0, "Tp01": 71.5, "Tp05": 66.0}
        self.error = None
        self.awake, self.asleep = 1000.0, 0.0
        self.closed = []
        self._residency = {}
        self._publish(self.rails)
        self._published = self.awake

    def connect(self, module):
        return _Link(self, module, {ioreport.MODULE: self._report, smc.MODULE: self._keys}[module])

    def run(self, seconds):
        end = self.awake + seconds
        while self.batch_seconds and (due := self._published + self.batch_seconds) <= end:
            self._spend(due - self.awake)
            self._publish(self.rails)
            self._published = due
        self._spend(end - self.awake)
        self._publish([rail for rail in self.rails if rail.unit != "mJ" or not self.batch_seconds])
        if not self.batch_seconds:
            self._published = end

    def _spend(self, seconds):
        self.awake += seconds
        for rail in self.rails:
            rail.joules += rail.watts * seconds
        for channel, shares in self.shares.items():
            for state, share in shares.items():
                self._residency[channel, state] = self._residency.get((channel, state), 0) + share * seconds

    def _publish(self, rails):
        for rail in rails:
            rail.shown = round(rail.joules * _PER_JOULE.get(rail.unit, 1))
            rail.stamp = round(self.awake * TICKS)

    def _report(self, request):
        self.run(self.step)
        now = round(self.awake * TICKS)
        rows = [
            {
                "group": rail.group,
                "name": rail.name,
                "unit": rail.unit,
                "value": rail.shown,
                "timestamp": {"kept": rail.stamp, "missing": None, "running": now}[self.stamps],
            }
            for rail in self.rails
        ]
        for channel, shares in self.shares.items():
            states = [[state, round(self._residency[channel, state] * TICKS)] for state in shares]
            rows.append({"group": channel[0], "name": channel[1], "states": states})
        wanted = {group: pattern for group, _, pattern in request["groups"]}
        rows = [row for row in rows if re.fullmatch(wanted.get(row["group"], "(?!)"), row["name"])]
        if not rows:
            raise UnavailableError("IOReport has no channels")
        return reply(rows, self.awake, self.asleep, self.clocks)

    def _keys(self, request):
        return {
            "keys": [
                {"name": name, "type": "flt ", "data": struct.pack("<f", celsius).hex()}
                for name, celsius in self.temperatures.items()
                if re.fullmatch(request["pattern"], name)
            ]
        }


def reply(rows, awake, asleep=0.0, clocks=()):
    """What the IOReport child would answer."""
    return {
        "channels": rows,
        "table": b"".join(struct.pack("<II", hertz, 700) for hertz in clocks).hex(),
        "timebase": [125, 3],
        "absolute_time": round(awake * TICKS),
        "continuous_time": round((awake + asleep) * TICKS),
    }


class _Link:
    def __init__(self, chip, module, answer):
        self._chip, self._module, self._answer = chip, module, answer

    def ask(self, request):
        if self._chip.error:
            raise self._chip.error
        return json.loads(json.dumps(self._answer(request)))

    def close(self):
        self._chip.closed.append(self._module)


class Script:
    """A link that gives these replies in turn."""

    def __init__(self, *replies):
        self._replies = iter(replies)

    def connect(self, module):
        return self

    def ask(self, request):
        return next(self._replies)

    def close(self):
        self._replies = iter(())


def look(sensor, times=1):
    """The last of so many samples, as `{("DEVICE_POWER", "cpu"): 12.0}`, checked for duplicates."""
    for _ in range(times):
        readings = sensor.read(0).readings
    found = {(quantity.name, *labels): value for quantity, value, labels in readings}
    assert len(found) == len(readings)
    return found


def by_device(found, quantity):
    return {key[1]: value for key, value in found.items() if key[0] == quantity}
