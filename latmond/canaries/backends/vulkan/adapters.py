"""Which Vulkan adapter a device's name means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from latmond.core.gpus import Gpu
from latmond.model.devices import CPU, DeviceKind
from latmond.model.probes import CanaryError, Reason

_INSTALL = "install libvulkan1 and mesa-vulkan-drivers"


class Adapter(NamedTuple):
    name: str
    kind: str
    """As wgpu says it: CPU, IntegratedGPU, DiscreteGPU or Unknown."""
    vendor: int
    device: int
    driver: str


def choose(device: str, adapters: Sequence[Adapter], gpus: Sequence[Gpu], nodes: Mapping[str, bool]) -> int:
    """An index into `adapters`. `nodes` says of each render node whether this user may open it."""
    fitting = [i for i, adapter in enumerate(adapters) if (adapter.kind == "CPU") == (device == CPU)]
    nth = 0 if device == CPU else int(device.removeprefix(DeviceKind.GPU))
    if device == CPU or not gpus:
        fitting.sort(key=lambda i: adapters[i].kind != "IntegratedGPU")
        if nth < len(fitting):
            return fitting[nth]
    elif nth < len(gpus):
        ids = gpus[nth].vendor, gpus[nth].device
        twins = [gpu for gpu in gpus if (gpu.vendor, gpu.device) == ids]
        fitting = [i for i in fitting if (adapters[i].vendor, adapters[i].device) == ids]
        # Two drivers, such as RADV and AMDVLK, each list the same cards.
        fitting = [i for i in fitting if adapters[i].driver == adapters[fitting[0]].driver]
        # With a twin missing, nothing tells which of them is left.
        if len(fitting) >= len(twins):
            return fitting[twins.index(gpus[nth])]
    raise CanaryError(Reason.UNAVAILABLE, f"Vulkan finds no {device}: {_why(device, adapters, gpus, nodes)}")


def _why(device: str, adapters: Sequence[Adapter], gpus: Sequence[Gpu], nodes: Mapping[str, bool]) -> str:
    gpu = next((gpu for gpu in gpus if gpu.name == device), None)
    if device != CPU and gpus and not gpu:
        return f"this host has only {', '.join(gpu.name for gpu in gpus)}; name one of those"
    if device != CPU and (denied := [node for node, allowed in nodes.items() if not allowed]):
        return f"no access to {', '.join(denied)}; add this user to the `render` group, and log in again"
    if not adapters:
        return f"there is no Vulkan loader or driver; {_INSTALL}"
    names = ", ".join(adapter.name for adapter in adapters)
    if device == CPU:
        return f"it has no CPU adapter, only {names}; install mesa-vulkan-drivers for lavapipe"
    only_cpu = all(adapter.kind == "CPU" for adapter in adapters)
    found = f"it has only a CPU adapter, {names}" if only_cpu else f"it has only {names}"
    if not nodes:
        return (
            f"{found}, and there is no /dev/dri/renderD*; load the GPU's driver, or give a container /dev/dri"
        )
    card = f"{gpu.vendor:04x}:{gpu.device:04x} at {gpu.address}" if gpu else "the GPU"
    return f"{found}; install a Vulkan driver that knows {card} (AMD, Intel: a recent mesa-vulkan-drivers)"
