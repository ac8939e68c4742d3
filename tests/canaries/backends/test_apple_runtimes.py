"""MLX and Core ML in real workers. Those marked `mac` use the machine's own GPU and Neural Engine."""

import asyncio

import pytest

from latmond.canaries.pool import Pool
from latmond.core.units import MIB
from latmond.model.probes import BUILT_IN_MODELS, Canary, Failure, Probe
from tests.support.engine import FakeTime
from tests.support.needs import coremltools, module

# A synthetic GPU, backed by MLX's CPU. Like Metal, it is looked for once in a process's life.
LATE_METAL = """
import os, mlx.core as mx
count, device = int(os.path.exists(__file__ + ".ready")), mx.Device
mx.device_count, mx.Device = lambda kind: count, lambda *_: device(mx.cpu)
"""


def probe_each(*canaries):
    async def main():
        pool = Pool()
        try:
            return [await pool.probe(canary, 60, 300) for canary in canaries]
        finally:
            await pool.keep_only(())

    return asyncio.run(main())


def test_mlx_is_tried_again_in_a_new_process_until_metal_is_there(tmp_path, monkeypatch):
    module("mlx")
    (tmp_path / "sitecustomize.py").write_text(LATE_METAL)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    canary = Canary("decode", "mlx", "gpu0", "decode", optional=True)

    async def main():
        pool = Pool(clock := FakeTime())
        early = await pool.probe(canary, 60, 60)
        (tmp_path / "sitecustomize.py.ready").touch()
        clock.now += 2
        late = await pool.probe(canary, 60, 60)
        await pool.keep_only(())
        return early, late

    early, late = asyncio.run(main())
    assert early.reason == "unavailable"
    assert early.detail.startswith("MLX finds no gpu0; use a build of MLX")
    assert isinstance(late, Probe), late


def test_mlx_keeps_little_of_what_it_frees():
    module("mlx")
    import mlx.core as mx

    from latmond.canaries.backends.mlx import load

    mx.set_cache_limit(2**40)
    model = load(Canary("prefill", "mlx", "cpu", "prefill"))
    for size in range(1, 20):
        mx.eval(mx.ones(size * MIB // 4) + 1)
    assert model.runtime_memory()["cache"] <= 64 * MIB
    assert mx.set_cache_limit(32 * MIB) == 32 * MIB


@pytest.mark.mac
def test_mlx_on_the_gpu():
    module("mlx")
    outcomes = probe_each(*(Canary(model, "mlx", "gpu0", model) for model in BUILT_IN_MODELS))
    if isinstance(outcomes[0], Failure) and outcomes[0].detail.startswith("MLX finds no gpu0"):
        pytest.skip("Metal shows no GPU here")
    for outcome in outcomes:
        assert isinstance(outcome, Probe), outcome
        assert outcome.runtime_memory["active"] >= 128 * MIB
        assert outcome.runtime_memory["cache"] <= 64 * MIB


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    return str(tmp_path_factory.mktemp("models"))


@pytest.mark.mac
@pytest.mark.parametrize("model", BUILT_IN_MODELS)
@pytest.mark.parametrize(("units", "device"), [("cpu", "cpu"), ("gpu", "gpu0"), ("ane", "npu0")])
def test_core_ml_on_each_device(cache_dir, model, units, device):
    coremltools()
    from coremltools.models.compute_device import MLComputeDevice

    [outcome] = probe_each(Canary(model, "coreml", device, model, compute_units=units, cache_dir=cache_dir))
    assert isinstance(outcome, Probe), outcome
    assert outcome.device in (device, "cpu")
    assert outcome.operations[outcome.device] > 0
    assert min(outcome.load_seconds[phase] for phase in ("load", "first_run", "reload")) > 0
    if units == "ane":
        kinds = [type(each).__name__ for each in MLComputeDevice.get_all_compute_devices()]
        has_one = "MLNeuralEngineComputeDevice" in kinds  # A virtual machine has none.
        assert outcome.device == ("npu0" if has_one else "cpu"), outcome.operations
