import sys
from types import SimpleNamespace

import numpy as np
import pytest

from latmond.canaries import worker
from latmond.canaries.backends import LoadedModel
from latmond.canaries.models.feed_forward import FeedForward, Shape, forward, shape_of
from latmond.model.probes import Canary, CanaryError
from tests.support.engine import FakeTime


class Scripted(LoadedModel):
    runtime = "scripted"

    def __init__(self, *seconds):
        self.clock, self.seconds = FakeTime(), list(seconds)

    def run(self):
        self.clock.now += self.seconds.pop(0)

    def check(self):
        self.clock.now += 0.001


def test_a_probe_is_a_wake_up_a_warm_up_then_the_mean_of_five_milliseconds_of_runs():
    model = Scripted(0.130, 0.080, 0.001, 0.001, 0.001, 0.009, 99)
    probe = worker.probe(model, clock=model.clock)
    assert (probe.wakeup_seconds, probe.latency_seconds) == pytest.approx((0.130, 0.003))
    assert probe.cost_seconds == pytest.approx(0.223)
    assert model.seconds == [99]


def test_preparing_a_run_costs_time_but_is_no_latency():
    class Prepared(Scripted):
        def prepare(self):
            self.clock.now += 0.01

    model = Prepared(0.3, 0.003, 0.003)
    probe = worker.probe(model, clock=model.clock)
    assert (probe.wakeup_seconds, probe.latency_seconds) == pytest.approx((0.3, 0.003))
    assert probe.cost_seconds == pytest.approx(0.337)


def test_on_a_mac_a_worker_asks_for_user_initiated_service(monkeypatch):
    asked = []
    library = SimpleNamespace(pthread_set_qos_class_self_np=lambda *arguments: asked.append(arguments))
    monkeypatch.setattr(worker, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(worker, "ctypes", SimpleNamespace(CDLL=lambda _: library))
    worker.loader(Canary("p", "numpy", "cpu", "prefill"))
    assert asked == [(0x19, 0)]


def test_decode_is_bound_by_memory_and_prefill_by_compute():
    decode = shape_of("decode", "cpu")
    assert decode.bytes_moved == pytest.approx(128 * 2**20, rel=0.001)
    assert decode.flops / decode.bytes_moved < 1
    for device in ("cpu", "gpu0"):
        assert shape_of("prefill", device).flops / shape_of("prefill", device).bytes_moved > 50


@pytest.fixture
def net():
    return FeedForward(Shape(tokens=20, width=32, hidden=128, blocks=16), lambda array: array)


@pytest.mark.parametrize("tokens", [1, 20])
def test_blocks_add_up_to_the_whole_layer(tokens):
    net = FeedForward(Shape(tokens=tokens, width=32, hidden=128, blocks=16), lambda array: array)
    up, down = np.vstack([up for up, _ in net.blocks]), np.hstack([down for _, down in net.blocks])
    whole = np.maximum(net.x @ up.T, 0) @ down.T
    np.testing.assert_allclose(forward(np, net.x, net.blocks), whole, atol=1e-5, strict=True)
    net.check(whole.astype(np.float16))


def test_wrong_and_non_finite_outputs_fail(net):
    poisoned = forward(np, net.x, net.blocks)
    poisoned[1, 3] = np.nan
    for output, reason in (
        (forward(np, net.x, net.blocks[1:]), "wrong_output"),
        (np.zeros((20, 32)), "wrong_output"),
        (poisoned, "non_finite"),
    ):
        with pytest.raises(CanaryError) as caught:
            net.check(output)
        assert caught.value.reason == reason


def test_half_precision_admits_float16_sums_and_no_lost_block():
    net = FeedForward(shape_of("decode", "npu0").in_half_precision(), lambda array: array.astype(np.float16))
    total, parts = np.zeros(net.shape.width, np.float16), []
    for up, down in net.blocks:
        hidden = (up.astype(np.float32) @ net.input[0]).clip(min=0)
        parts.append(down.astype(np.float32) @ hidden)
        # The worst case: a compiler that merges the blocks, on a device that rounds after each term.
        for at in np.flatnonzero(hidden):
            total = (total + down[:, at] * hidden[at]).astype(np.float16)
    net.check(total)
    for lost in parts:
        with pytest.raises(CanaryError, match="away from its reference"):
            net.check(sum(parts) - lost)


def test_a_model_whose_weights_rot_fails_and_is_dropped():
    canary = {"name": "p", "backend": "numpy", "device": "cpu", "model": "prefill"}
    assert worker.handle({"load": canary}) == {}
    assert worker.handle({"probe": "p"})["latency_seconds"] > 0
    worker._models["p"].net.arguments[1][0][1][5] *= -1
    assert worker.handle({"probe": "p"})["failed"] == "wrong_output"
    assert "p" not in worker._models


def test_a_missing_runtime_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    monkeypatch.delitem(sys.modules, "latmond.canaries.backends.mlx", raising=False)
    with pytest.raises(CanaryError, match=r"install the `mlx` extra with `.* pip install .*mlx"):
        worker.load(Canary("decode", "mlx", "cpu", "decode"))
