import importlib
from dataclasses import replace

import numpy as np
import pytest

from latmond.canaries import worker
from latmond.canaries.models import steps
from latmond.canaries.models.architectures import make_weights
from latmond.canaries.models.layouts import LAYOUTS
from latmond.model.probes import ARCHITECTURES, BUILT_IN_MODELS, Canary, CanaryError
from tests.canaries.models import whole_sequence
from tests.support import needs


@pytest.fixture(params=["numpy", "mlx"])
def backend(request):
    needs.module(request.param)
    return request.param


def load(backend, model, options=None, **axes):
    return worker.load(Canary(model, backend, "cpu", model, axes=axes, provider_options=options or {}))


def decode(backend, name, width, length):
    """The weights, two sequences, and their outputs when fed one token at a time from an empty state."""
    xp = importlib.import_module("mlx.core" if backend == "mlx" else backend)
    layout, rng = LAYOUTS[name](width), np.random.default_rng(1)
    weights, x = make_weights(layout, rng), rng.standard_normal((2, length, width), np.float32)
    state = [np.zeros((2, *shape), np.float32) for shape in layout.state.values()]
    if name == "transformer":
        state = [cache[:, :, :0] for cache in state]
    placed, state, ys = {key: xp.array(w) for key, w in weights.items()}, list(map(xp.array, state)), []
    for at in range(length):
        y, *state = getattr(steps, name)(xp, placed, xp.array(x[:, at]), *state)
        ys.append(np.asarray(y))
    return weights, x, np.stack(ys, 1)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_steps_give_the_whole_sequence_form(backend, name):
    weights, x, y = decode(backend, name, 128, 12)
    weights = {key: w.astype(np.float64) for key, w in weights.items()}
    expected = [getattr(whole_sequence, name)(weights, each.astype(np.float64)) for each in x]
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, expected, atol=5e-5)


@pytest.mark.parametrize("name", ARCHITECTURES[1:])
def test_a_recurrent_state_stays_bounded(name):
    assert np.abs(decode("numpy", name, 64, 500)[2]).max() < 50


@pytest.mark.parametrize("name", BUILT_IN_MODELS + ARCHITECTURES)
def test_every_run_gives_the_same_outputs_as_the_signature_says(backend, name):
    model, single = load(backend, name, batch=3, size=64), load(backend, name, size=64)
    assert not model.outputs()
    model.run()
    first = [output.copy() for output in model.outputs()]
    probe = worker.probe(model)
    np.testing.assert_equal(list(model.outputs()), first)
    declared = [(row["dtype"], tuple(row["shape"])) for row in probe.signature["outputs"]]
    assert declared == [(output.dtype, output.shape) for output in first]
    assert probe.flops == 3 * single.flops
    assert single.bytes_moved < probe.bytes_moved < 3 * single.bytes_moved


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_damaged_weight_fails_the_check(name):
    model = load("numpy", name, size=64)
    next(w for key, w in model.net.arguments[0].items() if key.startswith("to_"))[:32] = 0
    with pytest.raises(CanaryError, match="away from its reference"):
        worker.probe(model)


def test_the_transformer_costs_what_the_textbook_says():
    assert load("numpy", "transformer", size=128).flops == 24 * 128**2 + 4 * 256 * 128


@pytest.mark.parametrize(("options", "traces"), [({"compile": "1"}, 1), ({}, 3)])
def test_mlx_compiles_when_asked_and_holds_its_memory(monkeypatch, options, traces):
    needs.module("mlx")
    needs.program("g++")  # MLX builds its CPU kernels with it.
    mlx, calls = importlib.import_module("latmond.canaries.backends.mlx"), []

    def counting(*arguments, build=mlx.build):
        net = build(*arguments)
        return replace(net, step=lambda *arrays: calls.append(1) or net.step(*arrays))

    monkeypatch.setattr(mlx, "build", counting)
    model, held = load("mlx", "decode", options, size=1024), []
    for _ in range(3):
        model.run()
        held.append(model.runtime_memory()["active"])
    model.check()
    assert len(calls) == traces
    assert held[2] < held[0] + 2**17


@pytest.mark.parametrize(
    ("name", "flops", "moved"), [("decode", 67_108_864, 134_234_112), ("prefill", 134_217_728, 2_359_296)]
)
def test_what_keys_the_daemons_baselines_stays(backend, name, flops, moved):
    probe = worker.probe(load(backend, name))
    assert (repr(probe.flops), repr(probe.bytes_moved), probe.signature) == (str(flops), str(moved), {})


@pytest.mark.parametrize(
    ("name", "axes", "words"),
    [
        ("mamba", {"size": 0}, "size must be a whole number"),
        ("decode", {"batch": -1}, "batch must be a whole number"),
        ("s5", {"batch": 1.5}, "not 1.5"),
        ("s5", {"size": 10**400}, "size must be a whole number"),
        ("rwkv", {"depth": 2}, "no 'depth'"),
        ("transformer", {"size": 100}, "multiple of 64, not 100"),
        ("mamba2", {"size": 100}, "multiple of 64, not 100"),
        ("lstm", {}, "runs only decode, prefill, transformer"),
        *((name, {axis: 2**20}, "needs about") for name in ("prefill", "s4d") for axis in ("batch", "size")),
    ],
)
def test_nonsense_is_refused_in_one_line(name, axes, words):
    with pytest.raises(CanaryError, match=words) as caught:
        load("numpy", name, **axes)
    assert caught.value.reason == "bad_model"
