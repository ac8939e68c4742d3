"""The GPU's memory and recoveries, and its time by process, from the I/O Registry."""

from contextlib import suppress

from latmond.children.supervisor import Message
from latmond.core.text import clean
from latmond.model.devices import FIRST_GPU, Device
from latmond.model.readings import MemoryUse, Reading, Sample, UnavailableError
from latmond.model.readings import Quantity as Q
from latmond.sensors.apple.memory import available_bytes
from latmond.sensors.apple.metal import POOL, MetalSensor
from latmond.sensors.apple.processes import AppleTable
from latmond.sensors.apple.system import SystemReader
from latmond.sensors.helper import Link
from latmond.sensors.host.memory import valid_size
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.engine_time import ClientTime, EngineTime
from latmond.sensors.processes.naming import Namer, choose_names, process_name
from latmond.sensors.values import readings_of

IOREG = "latmond.sensors.apple.ioreg_child"


def _room(limit: int | None, allocated: int | None, in_use: int | None) -> int | None:
    """Allocations can add up to more than the RAM, so past the limit they tell nothing of what is left."""
    if limit is None or allocated is None:
        return None
    if allocated <= limit:
        return limit - allocated
    return 0 if in_use is not None and in_use >= limit else None


class IoregSensor(SystemReader):
    name = "ioreg"

    def __init__(
        self, options: SensorOptions, ioreg: Link, system: Link, processes: Link, metal: MetalSensor
    ) -> None:
        super().__init__(system)
        self._options, self._ioreg, self._processes, self._metal = options, ioreg, processes, metal
        self._names: dict[int, str] = {}
        self._engine_time = EngineTime(dips_recover=False)

    def read(self, now: float) -> Sample:
        if not (gpus := self._ioreg.ask({"read": "gpus"})["gpus"]):
            raise UnavailableError("ioreg lists no GPU")
        gpu = gpus[0]
        allocated, in_use = valid_size(gpu["allocated"]), valid_size(gpu["in_use"])
        room = _room(self._metal.limit, allocated, in_use)
        available = None if room is None else available_bytes(self.optional("pages"))
        headroom = None if room is None or available is None else min(room, available)
        readings = (
            Device(FIRST_GPU, clean(gpu["model"]), clean(gpu["driver"])).reading(),
            *readings_of({Q.DEVICE_MEMORY_USED: allocated, Q.DEVICE_MEMORY_ACTIVE: in_use}, FIRST_GPU, POOL),
            *readings_of({Q.DEVICE_RESETS: gpu["resets"], Q.DEVICE_MEMORY_HEADROOM: headroom}, FIRST_GPU),
            *readings_of({Q.DEVICE_CORES: gpu.get("cores") or None}, FIRST_GPU),
            *self._time_by_name(now, gpu["clients"]),
        )
        # Past the limit only the host's memory can run out, and a room of 0 would make any growth a runaway.
        return Sample(readings, () if allocated is None else (MemoryUse(FIRST_GPU, allocated, room or None),))

    def _time_by_name(self, now: float, clients: list[Message]) -> list[Reading]:
        self._name(clients)
        usages = (
            ClientTime(
                client["id"],
                self._names.get(client["id"]) or process_name(client["name"].encode(), ()),
                FIRST_GPU,
                client["nanoseconds"] / 1e9,
            )
            for client in clients
        )
        seconds, growth = self._engine_time.update(now, usages)
        chosen = choose_names(self._options, {name: s for (name, _), s in seconds.items()}, growth)
        return [Reading(Q.PROCESS_ENGINE, s, key) for key, s in seconds.items() if key[0] in chosen]

    def _name(self, clients: list[Message]) -> None:
        """Names clients as the process sensor does, since the registry cuts names and omits scripts."""
        self._names = {c["id"]: self._names[c["id"]] for c in clients if c["id"] in self._names}
        if new := {c["id"]: c["pid"] for c in clients if c["id"] not in self._names}:
            table = AppleTable(self._processes)
            namer = Namer(table)
            with suppress(OSError, UnavailableError):
                names = {each.pid: namer.name(each) for each in table.read_many(sorted(set(new.values())))}
                self._names |= {number: names.get(pid, "") for number, pid in new.items()}

    def close(self) -> None:
        super().close()
        self._ioreg.close()
        self._processes.close()
