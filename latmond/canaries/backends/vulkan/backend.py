"""Compute shaders on Vulkan, through wgpu: any GPU with a driver, or lavapipe on the CPU."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from wgpu.backends import wgpu_native

from latmond.canaries.backends import LoadedModel
from latmond.canaries.backends.vulkan.adapters import Adapter, choose
from latmond.canaries.models.feed_forward import Array, FeedForward, shape_of
from latmond.canaries.models.signature import Tensor, report
from latmond.core.gpus import list_gpus
from latmond.model.probes import Canary

_TILE = 64
"""As in the shader."""
_STAMPS = "timestamp-query"
_Usage = wgpu.BufferUsage


@cache
def _adapters() -> list[Any]:
    os.environ.setdefault("LP_NUM_THREADS", "1")  # Lavapipe would take every core.
    wgpu_native.extras.set_instance_extras(backends=["Vulkan"])
    return list(wgpu.gpu.enumerate_adapters_sync())


@cache
def _open(name: str) -> Any:
    adapters = [
        Adapter(info["device"], info["adapter_type"], info["vendor_id"], info["device_id"], info["vendor"])
        for info in (adapter.info for adapter in _adapters())
    ]
    nodes = {str(node): os.access(node, os.R_OK | os.W_OK) for node in Path("/dev/dri").glob("renderD*")}
    adapter = _adapters()[choose(name, adapters, list_gpus(Path("/sys")), nodes)]
    return adapter.request_device_sync(required_features=list({_STAMPS} & adapter.features))


def _tick_seconds(device: Any) -> float | None:
    """Queries give raw ticks, and wgpu-py has no call for their length, so this asks the library under it."""
    try:
        nanoseconds = float(wgpu_native.lib.wgpuQueueGetTimestampPeriod(device.queue._internal))
    except AttributeError:
        return None
    return nanoseconds * 1e-9 if _STAMPS in device.features and nanoseconds > 0 else None


class VulkanModel(LoadedModel):
    def __init__(self, canary: Canary) -> None:
        self.handle = device = _open(canary.device)
        self.shape = shape = shape_of(canary.model, canary.device)
        info = device.adapter.info
        self.runtime = f"wgpu {wgpu.__version__}, {info['device']}, {info['description'] or info['vendor']}"
        self.bytes_moved, self.flops = shape.bytes_moved, shape.flops
        self.signature = report(*([Tensor(name, "float32", (shape.tokens, shape.width))] for name in "xy"))

        self.x, self.hidden, self.output = (
            self._storage(shape.tokens * length) for length in (shape.width, shape.hidden, shape.width)
        )
        self.up, self.down = (self._storage(shape.hidden * shape.width) for _ in range(2))
        self.net = self._upload()
        block = shape.hidden // shape.blocks
        self.layers = [
            self._layer((self.x, self.up, self.hidden), shape.hidden, shape.width, shape.width, relu=True),
            self._layer((self.hidden, self.down, self.output), shape.width, shape.hidden, block, relu=False),
        ]

        self._tick = _tick_seconds(device)
        if self._tick:
            self._queries = device.create_query_set(type="timestamp", count=2)
        self._stamps = device.create_buffer(size=16, usage=_Usage.QUERY_RESOLVE | _Usage.COPY_SRC)
        self._receipt = device.create_buffer(size=16, usage=_Usage.COPY_DST | _Usage.MAP_READ)
        self._commands: Any = None

    def _storage(self, floats: int) -> Any:
        usage = _Usage.STORAGE | _Usage.COPY_SRC | _Usage.COPY_DST
        return self.handle.create_buffer(size=4 * floats, usage=usage)

    def _upload(self) -> FeedForward[None]:
        """Arrays are made in order: up and down for each block, then the input."""
        blocks = [(buffer, n) for n in range(self.shape.blocks) for buffer in (self.up, self.down)]
        places = iter([*blocks, (self.x, 0)])

        def place(array: Array) -> None:
            buffer, n = next(places)
            self.handle.queue.write_buffer(buffer, n * array.nbytes, array)
            self.handle.queue.read_buffer(buffer, 0, 4)  # Waits for the copy, which frees its staging memory.

        return FeedForward(self.shape, place)

    def _layer(
        self, buffers: tuple[Any, ...], rows: int, depth: int, span: int, *, relu: bool
    ) -> tuple[Any, Any, tuple[int, int]]:
        """A pipeline, its bindings and its workgroups."""
        tokens = self.shape.tokens
        entry, groups = ("matvec", (rows, 1)) if tokens == 1 else ("matmul", (rows // _TILE, tokens // _TILE))
        module = self.handle.create_shader_module(code=Path(__file__).with_suffix(".wgsl").read_text())
        constants = {"ROWS": rows, "DEPTH": depth // 4, "SPAN": span // 4, "RELU": relu}
        pipeline = self.handle.create_compute_pipeline(
            layout="auto", compute={"module": module, "entry_point": entry, "constants": constants}
        )
        bindings = self.handle.create_bind_group(
            layout=pipeline.get_bind_group_layout(0),
            entries=[{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)],
        )
        return pipeline, bindings, groups

    def _pass(self, encoder: Any, **stamp: int) -> Any:
        writes = {"query_set": self._queries, **stamp} if self._tick else None
        return encoder.begin_compute_pass(timestamp_writes=writes)

    def _record(self) -> Any:
        encoder = self.handle.create_command_encoder()
        self._pass(encoder, beginning_of_pass_write_index=0).end()  # So that clearing counts as running.
        # Otherwise an earlier run's values would hide a dispatch that did nothing.
        encoder.clear_buffer(self.hidden)
        encoder.clear_buffer(self.output)
        compute = self._pass(encoder, end_of_pass_write_index=1)
        for pipeline, bindings, groups in self.layers:
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, bindings)
            compute.dispatch_workgroups(*groups)
        compute.end()
        if self._tick:
            encoder.resolve_query_set(self._queries, 0, 2, self._stamps, 0)
        encoder.copy_buffer_to_buffer(self._stamps, 0, self._receipt, 0, 16)
        return encoder.finish()

    def prepare(self) -> None:
        if self._commands is None:
            self._commands = self._record()

    def run(self) -> float | None:
        self.prepare()
        commands, self._commands = self._commands, None  # They can be submitted only once.
        self.handle.queue.submit([commands])
        # Mapping blocks on the submit's fence, with no sleeps. Plain READ would submit a second time.
        self._receipt.map_sync("READ_NOSYNC")
        began, ended = self._receipt.read_mapped().cast("Q")
        self._receipt.unmap()
        return (ended - began) * self._tick if self._tick and ended > began else None

    def check(self) -> None:
        self.net.check(self.outputs()[0])

    def outputs(self) -> list[Array]:
        return [np.frombuffer(self.handle.queue.read_buffer(self.output), np.float32)]


load = VulkanModel
