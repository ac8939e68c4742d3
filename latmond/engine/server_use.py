"""How hard one LLM server's processes work, and on which device."""

from collections.abc import Sequence
from typing import NamedTuple

from latmond.core.units import GIB
from latmond.core.workloads import matches
from latmond.detect.cause.gauges import AT_WORK_CORES
from latmond.detect.cause.host_load import AT_WORK_SHARE, HostLoad
from latmond.model.devices import POOL_KINDS, DeviceKind, kind_of
from latmond.model.readings import Quantity as Q
from latmond.model.readings import Values

_IDLE_GAUGE = 0.1
_SPINNING_CORES = 1.2
"""A hung server can spin one core."""
_HOLDS_A_MODEL = GIB


class ServerUse(NamedTuple):
    """In one sample interval."""

    cores: float
    accelerator_idle: bool | None
    """Whether it gave no GPU or NPU any work. None if that cannot be seen."""
    gpu_bytes: float
    memory_bytes: float
    """All that it holds, with all the memory in use on GPUs, since its own part of that may be hidden."""

    @property
    def holds_a_model_on_gpu(self) -> bool:
        return self.gpu_bytes >= _HOLDS_A_MODEL

    def stands_still(self, *, on_gpu: bool) -> bool:
        if on_gpu and self.accelerator_idle is not None:
            return self.accelerator_idle and self.cores < _SPINNING_CORES
        return self.cores < AT_WORK_CORES and self.accelerator_idle is not False


def server_use(values: Values, host: HostLoad, processes: Sequence[str]) -> ServerUse | None:
    """None if none of its processes can be seen."""
    cores = [used for (name,), used in values.get(Q.PROCESS_CPU, {}).items() if matches(name, processes)]
    if not cores:
        return None
    gauges = [share for device, share in host.gauges.items() if kind_of(device) is not DeviceKind.CPU]
    timed = [share for (name, _), share in host.all_engines.items() if matches(name, processes)]
    # Time that is hidden could be this server's, and then only the gauge can show that there is none.
    hidden = bool(host.untimed or host.npu_holders) or not timed
    idle = sum(timed) < AT_WORK_SHARE and not (hidden and any(share >= _IDLE_GAUGE for share in gauges))
    held = {key: size for key, size in values.get(Q.PROCESS_MEMORY, {}).items() if matches(key[0], processes)}
    return ServerUse(
        sum(cores),
        idle if gauges or not idle else None,
        sum(size for (_, pool), size in held.items() if POOL_KINDS.get(pool) is DeviceKind.GPU),
        sum(held.values()) + sum(values.get(Q.DEVICE_MEMORY_USED, {}).values()),
    )
