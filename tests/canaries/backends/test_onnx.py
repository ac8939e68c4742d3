import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from latmond.canaries import worker
from latmond.canaries.backends.onnx.providers import COREML, CPU, MIGRAPHX, VITIS, WEBGPU
from latmond.canaries.backends.onnx.writer import write_model
from latmond.canaries.models.feed_forward import Shape, forward
from latmond.canaries.models.inputs import make_inputs
from latmond.canaries.models.signature import Tensor
from latmond.model.probes import Canary, CanaryError
from tests.support.needs import module


@pytest.fixture
def onnx():
    module("onnx")
    import onnx.parser

    return onnx


@pytest.fixture
def ort():
    module("onnxruntime")
    import onnxruntime

    return onnxruntime


@pytest.fixture
def probe(ort, tmp_path):
    """Loads a canary and probes it twice. Gives the first failure, or else the last probe."""

    def probe(model="prefill", device="cpu", **fields):
        canary = Canary("c", "onnx", device, str(model), cache_dir=str(tmp_path), **fields)
        for request in ({"load": asdict(canary)}, {"probe": "c"}, {"probe": "c"}):
            if "failed" in (reply := worker.handle(request)):
                return reply["failed"], reply["detail"]
        return "ok", reply

    return probe


@pytest.fixture
def saved(onnx, tmp_path):
    def saved(graph):
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}'),
            tmp_path / "m.onnx",
        )
        return tmp_path / "m.onnx"

    return saved


@pytest.fixture
def pretend(ort, monkeypatch):
    """A synthetic provider in front of the real CPU session. Returns the sessions that it opens."""

    def pretend(provider, *, loads=True, report=None):
        sessions = []

        class Session(ort.InferenceSession):
            def __init__(self, path, options, providers, provider_options, **more):
                assert providers == [provider]
                self.asked, [self.given] = options, provider_options
                if report:
                    folder = Path(self.given["cache_dir"], self.given["cache_key"])
                    folder.mkdir(exist_ok=True)
                    (folder / os.environ["XLNX_ONNX_EP_REPORT_FILE"]).write_text(json.dumps(report))
                super().__init__(path, providers=[CPU], **more)
                sessions.append(self)

            def get_providers(self):
                return [provider, CPU] if loads else [CPU]

        monkeypatch.setenv("XLNX_ONNX_EP_REPORT_FILE", "")
        monkeypatch.setattr(ort, "InferenceSession", Session)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [provider, CPU])
        return sessions

    return pretend


def test_the_written_model_is_valid_onnx_and_computes_the_same(onnx, tmp_path):
    from onnx.reference import ReferenceEvaluator

    net = write_model(tmp_path / "m.onnx", Shape(tokens=3, width=200, hidden=48, blocks=3))
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    model = onnx.load(tmp_path / "m.onnx")
    weights = {each.name: onnx.numpy_helper.to_array(each).T for each in model.graph.initializer}
    [output] = ReferenceEvaluator(model).run(None, {"x": net.input})
    net.check(output)
    blocks = [(weights[up], weights[down]) for up, down in net.blocks]
    np.testing.assert_allclose(output, forward(np, net.input, blocks), atol=1e-5)


@pytest.mark.parametrize("model", ["decode", "prefill"])
def test_built_in_models(probe, model):
    outcome, reply = probe(model)
    assert outcome == "ok", reply
    assert reply["flops"] / reply["latency_seconds"] > 1e7


def test_inputs_follow_the_signature():
    signature = [
        Tensor("ids", "int64", ["batch", "tokens"]),
        Tensor("x", "float16", [None, 3]),
        Tensor("n", "bool", []),
    ]
    inputs = make_inputs(signature, {"tokens": 7, "x:0": 2})
    assert [(a.shape, a.dtype.name) for a in inputs.values()] == [
        ((1, 7), "int64"),
        ((2, 3), "float16"),
        ((), "bool"),
    ]
    with pytest.raises(CanaryError, match="no dynamic axis token; it has batch, tokens, x:0"):
        make_inputs(signature, {"token": 7})
    with pytest.raises(CanaryError, match="over 1 GiB"):
        make_inputs(signature, {"batch": 10**6, "tokens": 10**6})


@pytest.mark.parametrize(
    ("graph", "fields", "outcome"),
    [
        ("(float[N, 4] x, float s) => (float[N, 4] y) { y = Mul(x, s) }", {"axes": {"N": 3}}, "ok"),
        ("(float[4] x) => (float[4] y) { n = Neg(x) y = Log(n) }", {}, "non_finite"),
        ("(float[99] x) => (float[99] y) { y = RandomUniformLike(x) }", {}, "wrong_output"),
        ("(float[99] x) => (float[99] y) { y = RandomUniformLike(x) }", {"verify": False}, "ok"),
        ("(string[1] x) => (string[1] y) { y = Identity(x) }", {}, "bad_model"),
    ],
)
def test_the_owners_model(probe, saved, graph, fields, outcome):
    assert probe(saved(graph), **fields)[0] == outcome


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("outputs", "outcome"),
    [
        ("(float[N, 4] y) { y = Neg(x) }", "bad_model"),
        ("(seq(float[N, 4]) y) { y = SequenceConstruct(x) }", "bad_model"),
        ("(float[N, 4] y, int64[2] z) { y = Neg(x) z = Shape(x) }", "ok"),
    ],
)
def test_some_output_must_hold_a_value(probe, saved, outputs, outcome, verify):
    found, detail = probe(saved(f"(float[N, 4] x) => {outputs}"), axes={"N": 0}, verify=verify)
    assert found == outcome
    assert found == "ok" or "outputs are empty" in detail


def test_a_model_that_fails_its_first_run(probe, saved):
    path = saved("(float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    outcome, detail = probe(path, axes={"N": 2, "M": 3})
    assert (outcome, detail.partition(":")[0]) == ("bad_model", "m.onnx loads, but fails its first run")


def test_a_later_run_that_fails_is_not_blamed_on_the_model(probe, saved, ort, monkeypatch):
    assert probe(saved("(float[4] x) => (float[4] y) { y = Neg(x) }"))[0] == "ok"

    def lost(*_):
        raise RuntimeError("device lost")

    monkeypatch.setattr(ort.InferenceSession, "run", lost)
    assert worker.handle({"probe": "c"}) == {"failed": "error", "detail": "device lost"}


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"\x08\x08\x3a\xff\x01"]
)
def test_a_corrupt_model(probe, tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    outcome, detail = probe(tmp_path / "bad.onnx")
    assert (outcome, detail.partition(":")[0]) == ("bad_model", "cannot load bad.onnx as an ONNX model")


def test_an_absent_provider(probe, tmp_path):
    outcome, detail = probe(device="npu0", provider="NoSuchExecutionProvider")
    assert outcome == "unavailable"
    assert f"has no NoSuchExecutionProvider in {sys.executable}, only" in detail
    assert list(tmp_path.iterdir()) == []


def test_a_provider_that_fails_to_load_is_not_replaced_by_the_cpu(probe, pretend):
    pretend(MIGRAPHX, loads=False)
    assert probe(device="gpu0", provider=MIGRAPHX) == (
        "wrong_device",
        "MIGraphXExecutionProvider failed to load, so the model would run on the CPU",
    )


@pytest.mark.parametrize(
    ("platform", "gpu", "outcome"),
    [("linux", False, "wrong_device"), ("linux", True, "ok"), ("darwin", False, "ok")],
)
def test_webgpu_on_linux_needs_a_real_gpu(probe, pretend, monkeypatch, platform, gpu, outcome):
    pretend(WEBGPU)
    monkeypatch.setattr("latmond.canaries.backends.onnx.session.has_linux_gpu", lambda: gpu)
    monkeypatch.setattr("latmond.canaries.backends.onnx.session.sys", SimpleNamespace(platform=platform))
    assert probe(device="gpu0", provider=WEBGPU)[0] == outcome


def test_a_provider_that_takes_no_nodes_is_not_helped_out_by_the_cpu(probe, ort):
    # A real provider that runs no ordinary operator.
    if (provider := "AzureExecutionProvider") not in ort.get_available_providers():
        pytest.skip(f"this onnxruntime has no {provider}")
    assert probe(device="gpu0", provider=provider) == (
        "wrong_device",
        f"{provider} would leave part of the model on the CPU",
    )


def test_a_run_that_fails_is_not_retried_on_the_cpu(probe, pretend, ort, monkeypatch):
    sessions = pretend(MIGRAPHX)
    assert probe(device="gpu0", provider=MIGRAPHX, provider_options={"device_id": "0"})[0] == "ok"
    assert sessions[0].given == {"device_id": "0"}

    def lost(*_):
        raise ort.capi.onnxruntime_pybind11_state.EPFail("device lost")

    monkeypatch.setattr(type(sessions[0]._sess), "run", lost)
    assert worker.handle({"probe": "c"}) == {"failed": "error", "detail": "device lost"}


@pytest.mark.parametrize(
    ("nodes", "outcome"),
    [
        ({"all": 3, "NPU": 2, "CPU": 1}, "ok"),
        ({"all": 3, "NPU": 0, "CPU": 3}, "wrong_device"),
        ({"all": 3, "VITIS_EP_CPU": 3}, "wrong_device"),
        (None, "wrong_device"),
    ],
)
def test_vitisai_must_report_nodes_on_the_npu(probe, pretend, nodes, outcome):
    report = nodes and {"deviceStat": [{"name": name, "nodeNum": count} for name, count in nodes.items()]}
    sessions = pretend(VITIS, report=report)
    assert probe(device="npu0", provider=VITIS)[0] == outcome
    assert sessions[0].given["enable_cache_file_io_in_mem"] == "0"


def test_vitisai_does_not_trust_a_report_under_another_key(probe, pretend, tmp_path):
    (stale := tmp_path / "vitisai" / "mine").mkdir(parents=True)
    (stale / "vitisai_ep_report.json").write_text(json.dumps({"deviceStat": [{"name": "NPU", "nodeNum": 2}]}))
    pretend(VITIS)
    assert probe(device="npu0", provider=VITIS, provider_options={"cache_key": "mine"})[0] == "wrong_device"


def test_the_signature_is_reported(probe, saved):
    _, reply = probe(saved("(float[N, 4] x) => (int64[2] z) { z = Shape(x) }"))
    assert reply["signature"] == {
        "inputs": [{"name": "x", "dtype": "float32", "shape": ["N", 4]}],
        "outputs": [{"name": "z", "dtype": "int64", "shape": [2]}],
    }


@pytest.mark.parametrize(("device", "provider"), [("npu0", VITIS), ("gpu0", MIGRAPHX)])
def test_amds_providers_on_a_mac_point_to_core_ml(probe, monkeypatch, device, provider):
    monkeypatch.setattr("latmond.canaries.backends.onnx.session.sys", SimpleNamespace(platform="darwin"))
    outcome, detail = probe(device=device, provider=provider)
    assert (outcome, 'on a Mac use backend = "coreml"' in detail) == ("unavailable", True)


def test_the_core_ml_provider_gets_its_units_and_a_cache_for_each_content(probe, pretend, saved):
    sessions = pretend(COREML)
    for operator in ("Neg", "Neg", "Abs"):
        path = saved(f"(float[4] x) => (float[4] y) {{ y = {operator}(x) }}")
        assert probe(path, device="npu0", provider=COREML)[0] == "ok"
    first, same, changed = (Path(each.given["ModelCacheDirectory"]) for each in sessions)
    assert (first == same, first.exists(), changed.exists()) == (True, False, True)
    assert sessions[0].given["MLComputeUnits"] == "CPUAndNeuralEngine"
