"""Who holds GPU and NPU memory, and who runs on them, summed by name."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from latmond.core.gpus import Gpu
from latmond.core.rates import Rates
from latmond.model.devices import DeviceKind, kind_of
from latmond.model.readings import MemoryUse, Owner, Reading, Sample, UnavailableError
from latmond.model.readings import Quantity as Q
from latmond.sensors.amd.client_search import ClientSearch
from latmond.sensors.amd.fdinfo import DrmClient, accel_node, read_client
from latmond.sensors.amd.gpu import list_amdgpus
from latmond.sensors.amd.npu import list_npus
from latmond.sensors.host.autosuspend import may_sleep
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.engine_time import ClientTime, EngineTime
from latmond.sensors.processes.naming import Namer, choose_names
from latmond.sensors.processes.surge import Surge
from latmond.sensors.processes.table import Process, ProcfsTable
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.values import total

_Key = tuple[str, int]
_POOLS = {DeviceKind.GPU: ("gtt", "vram"), DeviceKind.NPU: ("npu",)}
_SURGE_SHARE = 0.3


class _OwnedClient(NamedTuple):
    client: DrmClient
    device: str
    process: Process
    name: str


class GpuClientsSensor:
    name = "gpu_clients"

    def __init__(self, options: SensorOptions, clock: Callable[[], float] = time.perf_counter) -> None:
        self._options = options
        self._table = ProcfsTable(options)
        self._namer = Namer(self._table)
        self._search = ClientSearch(str(options.procfs), self._table, clock)
        self._owners: dict[_Key, int] = {}
        self._engine_time = EngineTime(dips_recover=True)
        self._shares = Rates[_Key]()
        self._surge = Surge(_SURGE_SHARE)
        self._by_pid: Mapping[int, int] = {}

    def bytes_by_pid(self) -> Mapping[int, int]:
        """As of the last read. Another thread may call it."""
        return self._by_pid

    @property
    def searching(self) -> bool:
        """Whether some process has yet to be tried for the first time."""
        return not self._search.swept

    def read(self, now: float) -> Sample:
        gpus, npus = list_amdgpus(self._options.sysfs), list_npus(self._options.sysfs)
        devices = {gpu.address: gpu.name for gpu in gpus} | {npu.address: npu.name for npu in npus}
        if not devices:
            raise UnavailableError(f"no AMD GPU or NPU in {self._options.sysfs}/class")
        self._search.advance()
        nodes = {npu.node: npu.address for npu in npus}
        held = self._held(devices, nodes)
        if self._surge.rose(unowned := self._unowned_share(now, gpus, held)):
            self._search.hurry()
            # What a new client explains shows only at the next sample, when it has a rate.
            self._surge.searched(unowned, unowned)
            held = self._held(devices, nodes)
            self._shares.update(now, _gpu_seconds(held))
        named: dict[str, list[_OwnedClient]] = defaultdict(list)
        by_pid: Counter[int] = Counter()
        for each in held:
            named[each.name].append(each)
            by_pid[each.process.pid] += sum(each.client.memory.values())
        self._by_pid = by_pid
        sizes = {name: sum(sum(each.client.memory.values()) for each in own) for name, own in named.items()}
        usages = (
            ClientTime((client.address, client.number), name, device, client.engine_seconds)
            for client, device, _, name in held
            if client.engine_seconds is not None
        )
        seconds, growth = self._engine_time.update(now, usages)
        chosen = choose_names(self._options, sizes, growth)
        readings = [Reading(Q.PROCESS_ENGINE, s, key) for key, s in seconds.items() if key[0] in chosen]
        holders = Counter(key for key, _ in {((h.name, h.device), h.process.pid) for h in held})
        # The clients of an older NPU driver have no figure to be ranked by.
        on_npu = sorted({name for name, device in holders if kind_of(device) is DeviceKind.NPU})
        chosen.update(on_npu[: self._options.top])
        readings += (Reading(Q.PROCESS_DEVICE_OPEN, n, key) for key, n in holders.items() if key[0] in chosen)
        parts = [part for name in sorted(chosen) for part in _memory(name, named[name])]
        if self._search.swept:
            hidden = len(self._search.unreadable)
            readings.append(Reading(Q.PROCESSES_UNREADABLE, hidden))
            readings.append(Reading(Q.GPU_UNTIMED_PROCESSES, hidden, ("unreadable",)))
            parts += (self._unowned(gpu, held) for gpu in gpus)
        return Sample(
            (*readings, *(reading for part in parts for reading in part.readings)),
            tuple(use for part in parts for use in part.uses),
        )

    def _unowned_share(self, now: float, gpus: Sequence[Gpu], held: Sequence[_OwnedClient]) -> float:
        """How much busier the GPUs are than their known clients make them."""
        # Asking a card that may sleep would keep it awake. The amdgpu sensor counts rejected values.
        gauges = (gpu.folder / "gpu_busy_percent" for gpu in gpus if not may_sleep(gpu.folder))
        busy = sum(RangeCheck().number(gauge, Q.DEVICE_BUSY, 100) or 0 for gauge in gauges)
        return busy - sum(self._shares.update(now, _gpu_seconds(held)).values())

    def _client(self, pid: int, descriptor: str, nodes: Mapping[str, str]) -> DrmClient | None:
        """`nodes` has the address of each NPU. Raises OSError."""
        folder = f"{self._options.procfs}/{pid}"
        if client := read_client(f"{folder}/fdinfo/{descriptor}"):
            return client
        address = nodes.get(accel_node(folder, descriptor) or "")
        return DrmClient(address, -pid, {}, None) if address else None

    def _clients(self, nodes: Mapping[str, str]) -> Iterator[tuple[Process, DrmClient]]:
        """Reads every known descriptor, and forgets those that are no longer clients."""
        found = self._search.found
        for pid in list(found):
            descriptors = found.pop(pid)
            if process := self._table.read(pid):
                for descriptor in descriptors:
                    with suppress(OSError):
                        if client := self._client(pid, descriptor, nodes):
                            found.setdefault(pid, set()).add(descriptor)
                            yield process, client

    def _held(self, devices: Mapping[str, str], nodes: Mapping[str, str]) -> list[_OwnedClient]:
        """Each client once. A shared one stays with its owner, and at first goes to the largest process."""
        held: dict[_Key, _OwnedClient] = {}
        clients = sorted(self._clients(nodes), key=lambda p: (-(p[0].memory_bytes or 0), p[0].pid))
        for process, client in clients:
            key = client.address, client.number
            if client.address in devices and (key not in held or self._owners.get(key) == process.pid):
                held[key] = _OwnedClient(client, devices[client.address], process, self._namer.name(process))
        self._owners = {key: each.process.pid for key, each in held.items()}
        self._namer.keep(self._search.found)
        return list(held.values())

    def _unowned(self, gpu: Gpu, held: Sequence[_OwnedClient]) -> Sample:
        # The amdgpu sensor counts this file's rejected values.
        used = RangeCheck().number(gpu.folder / "mem_info_gtt_used", Q.DEVICE_MEMORY_USED)
        if used is None:
            return Sample()
        # A buffer that two clients share shows in both, so the sum can exceed the whole.
        size = max(
            used - sum(each.client.memory.get("gtt", 0) for each in held if each.device == gpu.name), 0
        )
        # Growth counts as a leak only if no process is hidden, since it could be that one's ordinary work.
        sees_all = self._search.sees_kernel and not self._search.unreadable
        return Sample(
            (Reading(Q.DEVICE_MEMORY_UNOWNED, size, (gpu.name, "gtt")),),
            (MemoryUse(f"{gpu.name} (unowned)", size, gpu=gpu.name),) if sees_all else (),
        )


def _gpu_seconds(held: Sequence[_OwnedClient]) -> dict[_Key, float]:
    return {
        (client.address, client.number): client.engine_seconds or 0
        for client, device, _, _ in held
        if kind_of(device) is DeviceKind.GPU
    }


def _memory(name: str, held: Sequence[_OwnedClient]) -> Iterator[Sample]:
    for kind, pools in _POOLS.items():
        own = [each for each in held if kind_of(each.device) is kind]
        sizes = {pool: total(each.client.memory.get(pool) for each in own) for pool in pools}
        if (used := total(sizes.values())) is not None:
            parts: dict[Owner, float] = {}
            for client, _, process, _ in own:
                owner = process.pid, process.started
                parts[owner] = parts.get(owner, 0) + sum(client.memory.get(pool, 0) for pool in pools)
            largest = max(own, key=lambda each: sum(each.client.memory.values()))
            gpu = largest.device if kind is DeviceKind.GPU else None
            known = {pool: size for pool, size in sizes.items() if size is not None}
            yield Sample(
                tuple(Reading(Q.PROCESS_MEMORY, size, (name, pool)) for pool, size in known.items()),
                (MemoryUse(f"{name} ({kind})", used, None, frozenset(parts), gpu, parts, name, known),),
            )
