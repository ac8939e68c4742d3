"""MLX, on the GPU or the CPU."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from latmond.canaries.backends import LoadedModel
from latmond.canaries.models.architectures import build
from latmond.core.units import MIB
from latmond.model.devices import CPU, DeviceKind
from latmond.model.probes import Canary, CanaryError, Reason

CACHE_LIMIT = 32 * MIB
"""Room for one run's activations. By default MLX may keep freed buffers up to most of the RAM."""


def _device(name: str) -> mx.Device:
    if name == CPU:
        return mx.Device(mx.cpu)
    # `mx.metal.is_available()` is true in every Mac build, even where Metal fails to open.
    if (index := int(name.removeprefix(DeviceKind.GPU))) >= mx.device_count(mx.gpu):
        fix = "use a build of MLX for this GPU, or set `canary.gpu` to `vulkan` (on Linux) or `off`"
        raise CanaryError(Reason.UNAVAILABLE, f"MLX finds no {name}; {fix}")
    return mx.Device(mx.gpu, index)


class MlxModel(LoadedModel):
    def __init__(self, canary: Canary) -> None:
        mx.set_default_device(_device(canary.device))  # A worker serves one device.
        mx.set_cache_limit(CACHE_LIMIT)
        self.runtime = f"mlx {mx.__version__}"  # type: ignore[attr-defined, unused-ignore]
        self.net = net = build(canary, mx, mx.array)
        self.bytes_moved, self.flops, self.signature = net.bytes_moved, net.flops, net.signature
        self._outputs: Sequence[Any] = ()
        self._step = mx.compile(net.step) if canary.provider_options.get("compile") == "1" else net.step

    def run(self) -> None:
        self._outputs = self._step(*self.net.arguments)
        mx.eval(self._outputs)

    def check(self) -> None:
        self.net.check(self.outputs())

    def outputs(self) -> Sequence[Any]:
        return [np.asarray(output) for output in self._outputs]

    def runtime_memory(self) -> dict[str, float]:
        return {
            "active": mx.get_active_memory(),
            "cache": mx.get_cache_memory(),
            "peak": mx.get_peak_memory(),
        }


load = MlxModel
