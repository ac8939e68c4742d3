"""A synthetic M4 Pro with 48 GiB. `connect` stands in for its children; tests change its attributes."""

import json
import plistlib
from collections import Counter

from latmond.core.units import GIB, MIB
from latmond.model.readings import UnavailableError
from latmond.sensors.apple.ioreg import IOREG
from latmond.sensors.apple.ioreg_child import parse_ioreg
from latmond.sensors.apple.memory import NO_MEMORY
from latmond.sensors.apple.metal import METAL
from latmond.sensors.apple.processes import PROCESSES
from latmond.sensors.apple.system import SYSTEM
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import apple_sensors
from tests.support.apple_chips import Chip

PAGE = 16384
TICKS_PER_SECOND = 24_000_000
ON_MAINS, ON_BATTERY = 1 << 19 | 1 << 16, 1 << 19 | 240


class _Link:
    def __init__(self, mac, module, answer):
        self._mac, self._module, self._answer = mac, module, answer

    def ask(self, request):
        self._mac.asked[request["read"]] += 1
        self._mac.running.add(self._module)
        if error := self._mac.failing.get(self._module) or self._mac.failing.get(request["read"]):
            raise error
        return json.loads(json.dumps(self._answer(request)))

    def close(self):
        self._mac.running.discard(self._module)


class Mac:
    def __init__(self):
        self.chip = Chip(step=5)
        self.failing = {}
        """An exception for a child's module, or for one of its sources."""
        self.asked, self.running = Counter(), set()
        pages = dict.fromkeys(("active", "inactive", "wired", "compressor"), 7 * GIB // PAGE)
        pages |= {"free": 12 * GIB // PAGE, "file_backed": 8 * GIB // PAGE, "swapins": 64, "swapouts": 128}
        self.system = {
            "memory_size": 48 * GIB,
            "pages": pages | {"speculative": GIB // PAGE, "purgeable": GIB // PAGE, "page_bytes": PAGE},
            "swap": {"total": 2 * GIB, "used": GIB},
            "memory_pressure": 1,
            "dark_wake": 0,
            "wired_limit": 0,
            "thermal_pressure": 0,
            "power_source": ON_MAINS,
            "low_power": 0,
            "high_power": 0,
        }
        self.working_set, self.uptime = 36 * GIB, 60
        self.statistics = {"Alloc system memory": 18 * GIB, "In use system memory": GIB, "recoveryCount": 0}
        self.processes, self.arguments, self.clients = {}, {}, {}
        self.processes[400] = {"pid": 400, "name": "WindowServer"}
        self.process(900, "ollama", 16 * GIB)
        self.process(901, "Python", 2 * GIB, neural=512 * MIB, arguments=["python3", "serve.py", "--key=k3y"])
        for pid, seconds in ((400, 30), (900, 120), (901, 4)):
            self.client(pid, pid, seconds)

    def process(self, pid, name, footprint=MIB, *, neural=0, cpu=1, started=1000, arguments=()):
        self.arguments[pid] = list(arguments)
        self.processes[pid] = {
            "pid": pid,
            "name": name,
            "footprint": footprint,
            "neural": neural,
            "started": started,
            "user_ticks": round(cpu * TICKS_PER_SECOND),
            "system_ticks": 0,
            "exited": 0,
        }

    def client(self, number, pid, *seconds):
        self.clients[number] = {
            "IORegistryEntryID": 2**32 + number,
            "IOUserClientCreator": f"pid {pid}, {self.processes[pid]['name'][:16]}",
            "AppUsage": [{"API": "Metal", "accumulatedGPUTime": round(each * 1e9)} for each in seconds],
        }

    def set_available(self, size):
        pages = self.system["pages"]
        pages |= {"free": int(size) // PAGE, "file_backed": 0, "speculative": 0, "purgeable": 0}

    def ioreg(self):
        """What the program prints."""
        gpu = {"model": "Apple M4 Pro", "IOClass": "AGXAcceleratorG16X", "serial-number": "51de4ba11"}
        gpu |= {"PerformanceStatistics": self.statistics, "IORegistryEntryChildren": [*self.clients.values()]}
        return plistlib.dumps([gpu])

    def _processes(self, request):
        pids = self.processes if request["pids"] is None else request["pids"]
        if request["read"] == "arguments":
            return {"arguments": {pid: self.arguments[pid] for pid in pids}}
        rows = [self.processes[pid] for pid in pids if pid in self.processes]
        return {"timebase": [125, 3], "processes": rows, "uptime": self.uptime}

    def connect(self, module):
        if module in self.chip.modules:
            return self.chip.connect(module)
        answers = {
            SYSTEM: lambda request: {"value": self.system[request["read"]]},
            PROCESSES: self._processes,
            IOREG: lambda _: {"gpus": parse_ioreg(self.ioreg())},
            METAL: lambda _: {"working_set": self.working_set},
        }
        return _Link(self, module, answers[module])

    def sensors(self, fallback=lambda: NO_MEMORY, **options):
        """By name. By default none of them looks at the real host."""
        return {each.name: each for each in apple_sensors(SensorOptions(**options), self.connect, fallback)}


def step(harness, sensors):
    """Five seconds pass, in which the bench's engine hears from each sensor."""
    outcomes = {}
    for name, sensor in sensors.items():
        try:
            outcomes[name] = sensor.read(harness.time.now + 5)
        except (OSError, ValueError, UnavailableError) as error:
            outcomes[name] = error
    return harness.step(**outcomes)
