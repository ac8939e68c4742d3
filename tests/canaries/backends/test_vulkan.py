import asyncio
import json
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from latmond.canaries.backends.vulkan.adapters import Adapter, choose
from latmond.canaries.pool import Pool
from latmond.core.gpus import AMD, INTEL, Gpu
from latmond.core.units import MIB
from latmond.model.probes import Canary, CanaryError, Probe
from tests.support import needs

LAVAPIPE = Adapter("llvmpipe", "CPU", 0x10005, 0, "llvmpipe")
HALO = Adapter("Radeon 8060S", "IntegratedGPU", AMD, 0x1586, "radv")
CARD = Adapter("Radeon RX 7900 XTX", "DiscreteGPU", AMD, 0x744C, "radv")
AMDVLK = CARD._replace(driver="AMD open-source driver")
IRIS = Adapter("Iris Xe", "IntegratedGPU", INTEL, 0x9A49, "Intel open-source Mesa driver")
OPEN, DENIED = {"/dev/dri/renderD128": True}, {"/dev/dri/renderD128": False}


def in_sysfs(cards):
    return [Gpu(f"gpu{n}", Path(), f"0000:0{n}:00.0", c.vendor, c.device) for n, c in enumerate(cards)]


@pytest.mark.parametrize(
    ("adapters", "cards", "chosen"),
    [
        ([CARD, LAVAPIPE, HALO], [HALO, CARD], {"gpu0": 2, "gpu1": 0, "cpu": 1}),
        ([IRIS, CARD], [CARD, IRIS], {"gpu0": 1, "gpu1": 0}),
        ([CARD, HALO, CARD], [HALO, CARD, CARD], {"gpu1": 0, "gpu2": 2}),
        ([CARD, AMDVLK, CARD, AMDVLK], [CARD, CARD], {"gpu0": 0, "gpu1": 2}),
        ([LAVAPIPE, CARD], [HALO, CARD], {"gpu1": 1}),
        ([LAVAPIPE, CARD, IRIS], [], {"gpu0": 2, "gpu1": 1, "cpu": 0}),
    ],
)
def test_a_name_means_the_card_that_the_sensors_call_so(adapters, cards, chosen):
    assert {device: choose(device, adapters, in_sysfs(cards), OPEN) for device in chosen} == chosen


@pytest.mark.parametrize(
    ("device", "adapters", "cards", "nodes", "why"),
    [
        ("gpu0", [], [HALO], OPEN, "install libvulkan1 and mesa-vulkan-drivers"),
        ("cpu", [], [HALO], DENIED, "install libvulkan1 and mesa-vulkan-drivers"),
        ("cpu", [HALO], [HALO], OPEN, "no CPU adapter, only Radeon 8060S"),
        ("gpu0", [LAVAPIPE], [], {}, "only a CPU adapter, llvmpipe, and there is no /dev/dri/renderD"),
        ("gpu0", [LAVAPIPE], [HALO], OPEN, "only a CPU adapter, llvmpipe; install .* 1002:1586"),
        ("gpu0", [HALO._replace(kind="CPU")], [HALO], OPEN, "only a CPU adapter"),
        ("gpu0", [LAVAPIPE], [HALO], DENIED, "no access to /dev/dri/renderD128; .* `render` group"),
        ("gpu0", [CARD], [HALO, CARD], OPEN, "only Radeon RX 7900 XTX; install .* 1002:1586"),
        ("gpu0", [CARD], [CARD, CARD], DENIED, "no access"),
        ("gpu1", [HALO, CARD], [HALO], OPEN, "this host has only gpu0"),
        ("gpu1", [HALO, LAVAPIPE], [], OPEN, "only Radeon 8060S, llvmpipe"),
    ],
)
def test_no_other_adapter_stands_in(device, adapters, cards, nodes, why):
    with pytest.raises(CanaryError, match=f"^Vulkan finds no {device}: .*{why}") as caught:
        choose(device, adapters, in_sysfs(cards), nodes)
    assert caught.value.reason == "unavailable"


def in_child(script):
    """Runs a script beside a worker's code, and returns the JSON that it prints."""
    prelude = """
import json, sys, time, numpy as np, psutil
from latmond.canaries import worker
from latmond.canaries.backends.vulkan import backend as vulkan
from latmond.canaries.models.feed_forward import FeedForward, Shape, forward, shape_of
from latmond.model.probes import Canary

def load(shape):
    vulkan.shape_of = lambda *_: shape
    loaded = worker.handle({"load": dict(name="it", backend="vulkan", device="cpu", model="prefill")})
    return worker._models["it"] if not loaded else sys.exit(loaded["detail"])

def verdict():
    return worker.handle({"probe": "it"}).get("failed", "right")

SMALL = Shape(tokens=1, width=1024, hidden=2048, blocks=2), Shape(tokens=64, width=64, hidden=128, blocks=1)
"""
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@cache
def has_lavapipe():
    return in_child("print(json.dumps(any(a.info['adapter_type'] == 'CPU' for a in vulkan._adapters())))")


@pytest.fixture
def lavapipe():
    if sys.platform != "linux":
        pytest.skip("lavapipe needs Linux")
    needs.module("wgpu")
    if not has_lavapipe():
        needs.missing("lavapipe (mesa-vulkan-drivers)")


def peak_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def probe_in_worker(*canaries):
    """The outcomes, and the worker's peak memory if it lives."""

    async def main():
        pool = Pool()
        try:
            outcomes = [await pool.probe(canary, 60, 60) for canary in canaries]
            pid = pool.child_of(canaries[0]).pid
            return outcomes, pid and peak_bytes(pid)
        finally:
            await pool.keep_only(())

    return asyncio.run(main())


def test_both_canaries_run_in_one_worker_and_the_devices_clock_agrees_with_the_hosts(lavapipe):
    probes, peak = probe_in_worker(*(Canary(m, "vulkan", "cpu", m) for m in ("decode", "prefill")))
    for probe in probes:
        assert isinstance(probe, Probe), probe
        assert probe.latency_seconds / 5 < probe.running_seconds < probe.latency_seconds
        assert probe.runtime.startswith("wgpu ")
        assert "llvmpipe" in probe.runtime
        assert "Mesa" in probe.runtime
    # Less than a second copy of the weights would take. The rest varies with the drivers installed.
    assert 128 * MIB < peak < 380 * MIB


def test_without_a_driver_it_says_what_to_install(lavapipe, monkeypatch, tmp_path):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(tmp_path / "absent.json"))
    [failure], _ = probe_in_worker(Canary("decode", "vulkan", "cpu", "decode"))
    assert failure.reason == "unavailable"
    assert "install libvulkan1 and mesa-vulkan-drivers" in failure.detail


def test_every_value_of_a_gpus_shapes_matches_numpy(lavapipe):
    errors = in_child("""
        errors = []
        for shape in shape_of("prefill", "gpu0"), shape_of("decode", "gpu0"):
            model, net = load(shape), FeedForward(shape, lambda array: array)
            model.run()
            output = np.frombuffer(model.handle.queue.read_buffer(model.output), np.float32)
            errors.append(float(abs(output - forward(np, net.x, net.blocks).ravel()).max()))
        print(json.dumps(errors))
    """)
    assert errors == pytest.approx([0, 0], abs=1e-4)


def test_damage_after_a_right_run_is_a_failure(lavapipe):
    verdicts = in_child("""
        def overwrite(buffer, value):
            model.handle.queue.write_buffer(buffer, 0, np.full(buffer.size // 32, value, np.float32))

        verdicts = []
        for shape in SMALL:
            for damage in (
                lambda: overwrite(model.down, 0.5),
                lambda: model.layers.pop(0),
                lambda: model.layers.pop(1),
                lambda: overwrite(model.up, np.nan),
            ):
                model = load(shape)
                before = verdict()
                damage()
                verdicts.append([before, verdict()])
        print(json.dumps(verdicts))
    """)
    assert verdicts == ([["right", "wrong_output"]] * 3 + [["right", "non_finite"]]) * 2


def test_ticks_are_scaled_by_their_period_and_an_unknown_period_gives_no_time(lavapipe):
    share, *unknown = in_child("""
        from types import SimpleNamespace

        def share(**library):
            vulkan.wgpu_native.lib = SimpleNamespace(**library)
            model = load(SMALL[0])
            began = time.perf_counter()
            seconds = model.run()
            model.check()
            return seconds and seconds / (time.perf_counter() - began)

        vulkan._open("cpu")
        periods = [share(wgpuQueueGetTimestampPeriod=lambda _: period) for period in (1000, 0)]
        print(json.dumps([*periods, share()]))
    """)
    assert 10 < share < 1000
    assert unknown == [None, None]


def test_a_prepared_run_records_no_commands(lavapipe):
    assert in_child("""
        model = load(SMALL[0])
        model.prepare()
        model._record = None
        seconds = model.run()
        model.check()
        print(json.dumps(seconds > 0))
    """)


def test_memory_and_handles_stay_flat(lavapipe):
    before, after = in_child("""
        model, me = load(Shape(tokens=64, width=64, hidden=64, blocks=1)), psutil.Process()

        def after(runs):
            for _ in range(runs):
                model.run()
                model.check()
            return me.memory_info().rss, me.num_fds(), me.num_threads()

        print(json.dumps([after(300), after(1500)]))
    """)
    assert after[0] - before[0] < MIB
    assert after[1:] == before[1:]
