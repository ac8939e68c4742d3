import json
import os
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from latmond.canaries import worker
from latmond.canaries.backends.coreml import backend as coreml
from latmond.canaries.backends.coreml import cache as coreml_cache
from latmond.canaries.backends.coreml.signature import read_signature
from latmond.canaries.models.signature import Tensor, report
from latmond.model.probes import Canary
from tests.support.needs import coremltools, linux_only

CAPTURE = Path(__file__).parents[4] / "shared/captures/apple/mlmodelc-metadata-add_model.json"
MIL = """program(1.3)
{
    func main<ios18>(state<tensor<fp16, [2, 8]>> cache, tensor<int32, [1, ?]> ids, tensor<fp16, [3]> x) \
[FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>>((("DefaultShapes", \
{{"ids", [1, 32]}}), ("RangeDims", {{"ids", [[1, 1], [8, 64]]}})))] {
            tensor<fp16, [3]> y0 = cond(pred = p)[name = string("y0")] (block0() {
            } -> (x));
            tensor<fp32, [1, ?]> y = cast(dtype = d, x = ids)[name = string("y")];
        } -> (y);
    func other<ios18>(tensor<fp16, [3]> z) {
        } -> (z);
}"""


@pytest.fixture(scope="module")
def fake():
    coremltools()
    from tests.canaries.backends import coreml_stand_in

    return coreml_stand_in


@pytest.fixture
def mac(fake, monkeypatch, tmp_path):
    proxy, mac = fake.library(tmp_path)
    monkeypatch.setattr(coreml, "sys", SimpleNamespace(**{**vars(sys), "platform": "darwin"}))
    monkeypatch.setitem(sys.modules, "coremltools.libcoremlpython", SimpleNamespace(_MLModelProxy=proxy))
    for name, value in {
        "_compiled_model._MLModelProxy": proxy,
        "compute_plan._MLModelProxy": proxy,
        "compute_plan._MLComputePlanProxy": fake.PlanProxy,
        "_compiled_model._macos_version": lambda: (15, 0),
        "utils._macos_version": lambda: (15, 0),
    }.items():
        monkeypatch.setattr(f"coremltools.models.{name}", value)
    return mac


@pytest.fixture
def probe(tmp_path):
    """Loads a canary and probes it. Gives the failure, or else the probe as it crosses the pipe."""

    def probe(model, units="ane", **fields):
        canary = Canary(
            "c", "coreml", "npu0", str(model), compute_units=units, cache_dir=str(tmp_path), **fields
        )
        for request in ({"load": asdict(canary)}, {"probe": "c"}):
            if "failed" in (reply := worker.handle(request)):
                return reply["failed"], reply["detail"]
        return "ok", json.loads(json.dumps(reply, allow_nan=False))

    return probe


@pytest.fixture(scope="module")
def original(fake, tmp_path_factory):
    """relu(x), where x is 1 x 4 to 64, and 8 by default."""
    import coremltools as ct
    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.mil import get_new_symbol, types

    @Builder.program([Builder.TensorSpec((1, get_new_symbol()), types.fp16)], opset_version=ct.target.macOS13)
    def main(x):
        return Builder.relu(x=x, name="y")

    inputs = [ct.TensorType("x", (1, ct.RangeDim(4, 64, default=8)), np.float16)]
    model = ct.convert(main, inputs=inputs, minimum_deployment_target=ct.target.macOS13, skip_model_load=True)
    model.save(str(path := tmp_path_factory.mktemp("coreml") / "m.mlpackage"))
    return path


@pytest.fixture
def package(original, tmp_path):
    return shutil.copytree(original, tmp_path / "m.mlpackage")


def edit(package, change):
    from coremltools.models.utils import load_spec

    spec = load_spec(str(file := package / "Data/com.apple.CoreML/model.mlmodel"))
    change(spec.description)
    file.write_bytes(spec.SerializeToString())


def compiled(tmp_path, name, text):
    (folder := tmp_path / "m.mlmodelc").mkdir()
    (folder / name).write_text(text)
    return folder


def entries(cache_dir):
    return sorted(each for each in (cache_dir / "coreml").iterdir() if each.is_dir())


@pytest.mark.parametrize(
    ("model", "shape", "mib"), [("decode", [1, 2048, 1, 1], 128), ("prefill", [1, 512, 1, 1024], 8)]
)
def test_the_real_converter_builds_a_model_that_gives_the_reference(mac, probe, tmp_path, model, shape, mib):
    outcome, reply = probe(model)
    assert outcome == "ok", reply
    [entry] = entries(tmp_path)
    [folder] = entry.iterdir()
    assert mac.loaded == [(str(folder), "CPU_AND_NE")] * 2
    weights = (folder / "Data/com.apple.CoreML/weights/weight.bin").stat().st_size
    assert weights == pytest.approx(mib * 2**20, rel=0.001)
    assert reply["bytes_moved"] == mib * 2**20 + 2 * 2 * np.prod(shape)
    assert reply["flops"] == mib * 2**20 * shape[-1]

    saved = read_signature(folder.rename(folder.with_suffix(".mlpackage")))
    assert reply["signature"] == report(*([each.tensor for each in side] for side in saved[:2]))
    assert reply["signature"]["inputs"] == [{"name": "x", "dtype": "float16", "shape": shape}]
    assert (reply["device"], reply["operations"]) == ("npu0", {"cpu": 1, "gpu0": 0, "npu0": 1})
    assert list(reply["load_seconds"]) == ["load", "first_run", "reload"]
    assert min(reply["load_seconds"].values()) > 0


def test_a_built_in_model_is_built_once_and_must_be_right(mac, probe, package, monkeypatch):
    monkeypatch.setattr(coreml.build, "build_in_child", lambda path, _: shutil.copytree(package, path))
    for value, reason in ((0, "wrong_output"), (np.inf, "non_finite")):
        mac.predict = lambda inputs, value=value: {"y": np.full_like(inputs["x"], value)}
        assert probe("prefill", "cpu")[0] == reason
    assert len(mac.compiled) == len({path for path, _ in mac.loaded}) == 1


@pytest.mark.parametrize("units", ["ane", "all"])
def test_report_10_a_supported_neural_engine_that_is_not_preferred_is_the_cpu(
    mac, fake, probe, package, units
):
    mac.plan = fake.program(fake.operation(fake.CPU, 1.0))
    _, reply = probe(package, units)
    assert (reply["device"], reply["operations"]) == ("cpu", {"cpu": 1, "gpu0": 0, "npu0": 0})


def test_the_plan_decides_the_device(mac, fake, probe, package):
    cpu, gpu, ane, op, program = fake.CPU, fake.GPU, fake.ANE, fake.operation, fake.program
    nested = fake.block(op(cpu, 0.1, fake.block(op(ane, 0.8))))
    for mac.plan, device, counts in (
        (program(op(cpu, 0.1, nested)), "npu0", [2, 0, 1]),
        (program(op(gpu), op(gpu), op(ane), op(None)), "gpu0", [0, 2, 1]),
        (program(op(ane, 0.5), op(cpu, 0.5)), "cpu", [1, 0, 1]),
        (fake.network(ane, ane, cpu), "npu0", [1, 0, 2]),
        (fake.pipeline(fake.network(gpu), fake.pipeline(program(op(gpu), op(cpu)))), "gpu0", [1, 2, 0]),
    ):
        _, reply = probe(package, "all")
        assert (reply["device"], list(reply["operations"].values())) == (device, counts)


@pytest.mark.parametrize("empty", [False, True])
def test_without_a_plan_only_the_cpu_can_be_claimed(mac, fake, probe, package, empty):
    mac.plan = fake.program(fake.operation(None))
    mac.fails = {} if empty else {"plan": "MLComputePlan is only available on macOS >= 14.4"}
    for units in ("ane", "gpu", "all"):
        outcome, detail = probe(package, units)
        assert (outcome, detail.partition(" (")[0]) == (
            "wrong_device",
            "no compute plan tells where m.mlpackage runs",
        )
    _, reply = probe(package, "cpu")
    assert (reply["device"], reply["operations"]) == ("cpu", {})


@pytest.mark.parametrize(("axes", "shape"), [({}, (1, 8)), ({"x:1": 20}, (1, 20))])
def test_one_float32_input_of_the_asked_shape_serves_every_run(mac, probe, package, axes, shape):
    _, reply = probe(package, axes=axes)
    assert reply["signature"]["inputs"] == [{"name": "x", "dtype": "float16", "shape": [1, None]}]
    first = mac.fed[0][0]["x"]
    assert (first.shape, first.dtype, first.flags.writeable) == (shape, np.float32, True)
    assert all(inputs["x"] is first for inputs, _ in mac.fed)
    mac.fails = {"predict": "lost"}
    assert worker.handle({"probe": "c"}) == {"failed": "error", "detail": "lost"}
    assert coreml._held_inputs["c"]["x"] is first


def test_a_fixed_axis_cannot_be_set(mac, probe, package):
    assert probe(package, axes={"x:0": 2}) == ("bad_model", "the model has no dynamic axis x:0; it has x:1")


def test_enumerated_shapes_and_a_default_function(mac, fake, probe, package):
    def change(description):
        for shape in ([1, 8], [2, 8]):
            description.input[0].type.multiArrayType.enumeratedShapes.shapes.add(shape=shape)
        description.functions.add(name="step", input=description.input, output=description.output)
        description.ClearField("input")
        description.defaultFunctionName = "step"

    edit(package, change)
    mac.plan = fake.program(fake.operation(fake.ANE), function="step")
    assert probe(package)[1]["signature"]["inputs"][0]["shape"] == [None, 8]


def test_an_image_input_is_refused_unless_it_is_optional(mac, probe, package):
    edit(package, lambda d: d.input.add(name="photo").type.imageType.SetInParent())
    outcome, detail = probe(package)
    assert (outcome, detail.partition(",")[0]) == ("bad_model", "its input photo is of type image")
    edit(package, lambda d: setattr(d.input[1].type, "isOptional", True))
    assert probe(package)[0] == "ok"


@pytest.mark.parametrize("output", [np.array([1, np.nan]), {"cat": 0.5, "dog": np.inf}, np.nan])
def test_non_finite_outputs_fail(mac, probe, package, output):
    mac.predict = lambda _: {"label": "cat", "y": output}
    assert probe(package, verify=False)[0] == "non_finite"


def test_a_package_is_compiled_once_for_each_content_and_left_alone(mac, probe, package, tmp_path):
    before = coreml_cache.digest_of(package)
    assert probe(package)[0] == "ok"
    (package / ".DS_Store").write_text("finder")
    assert probe(package, "gpu")[0] == "ok"
    assert (len(mac.compiled), coreml_cache.digest_of(package)) == (1, before)
    old = entries(tmp_path)
    edit(package, lambda d: setattr(d.metadata, "author", "me"))
    assert probe(package)[0] == "ok"
    assert (len(mac.compiled), len(entries(tmp_path)), old[0].exists()) == (2, 1, False)


def test_the_cache_drops_drafts_and_models_long_unused(tmp_path):
    old, recent = (coreml_cache.cached(str(tmp_path), name, "1") for name in ("old", "recent"))
    os.utime(old, (time.time() - 31 * 86400,) * 2)
    (tmp_path / "coreml/draft/half").mkdir(parents=True)
    new = coreml_cache.cached(str(tmp_path), "new", "1")
    assert (entries(tmp_path), list(new.iterdir())) == (sorted([recent, new]), [])


@pytest.mark.parametrize(("step", "verb"), [("compile", "compile"), ("load", "load"), ("predict", "run")])
def test_a_model_that_core_ml_refuses(mac, probe, package, tmp_path, step, verb):
    mac.fails = {step: "no\ngood"}
    outcome, detail = probe(package)
    assert outcome == "bad_model"
    assert detail.startswith(f"Core ML cannot {verb} m.mlpackage")
    assert detail.endswith(": no good")
    assert len(entries(tmp_path)) == (step != "compile")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("m.mlpackage/Manifest.json", None),
        ("m.mlpackage/Manifest.json", b"{}"),
        ("m.mlpackage/Data/com.apple.CoreML/model.mlmodel", b""),
        ("m.mlpackage/Data/com.apple.CoreML/model.mlmodel", b"version 1\noid sha256:00\n"),
        ("m.mlmodelc/coremldata.bin", b""),
        ("m.mlmodelc/metadata.json", b'[{"inputSchema": [{"na'),
        ("m.mlmodelc/model.mil", b"\xff\x00"),
        ("gone.mlmodelc", None),
        ("m.onnx", b""),
    ],
)
def test_a_corrupt_or_missing_model(mac, probe, package, tmp_path, file, content):
    (path := tmp_path / file).parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
    outcome, detail = probe(tmp_path / (name := file.partition("/")[0]))
    assert (outcome, detail.partition(":")[0]) == ("bad_model", f"cannot read {name} as a Core ML model")


@pytest.mark.skipif(not CAPTURE.exists(), reason="needs the shared captures")
def test_the_compilers_own_metadata(mac, probe, tmp_path):
    mac.predict = lambda inputs: {"var_3": inputs["x"] * inputs["y"]}
    _, reply = probe(folder := compiled(tmp_path, "metadata.json", CAPTURE.read_text()))
    rows = [{"name": name, "dtype": "float16", "shape": [1, 10]} for name in ("x", "y", "var_3")]
    assert reply["signature"] == {"inputs": rows[:2], "outputs": rows[2:]}
    assert (mac.compiled, mac.loaded[0][0]) == ([], str(folder))


@pytest.mark.parametrize(
    "shapes", [{"shapeRange": "[[1, 1], [2, -1]]"}, {"enumeratedShapes": "[[1, 3], [1, 9]]"}]
)
def test_flexible_shapes_in_metadata(tmp_path, shapes):
    row = {"name": "x", "type": "MultiArray", "dataType": "Double", "shape": "[1, 3]", **shapes}
    text = json.dumps([{"inputSchema": [row], "outputSchema": [{"name": "label", "type": "String"}]}])
    [given], [result], *_ = read_signature(compiled(tmp_path, "metadata.json", text))
    assert (given.tensor, given.usual) == (("x", "float64", [1, None]), [1, 3])
    assert result.tensor == ("label", "string", [])


def test_the_programs_text_serves_without_metadata_and_a_state_is_made(mac, probe, tmp_path):
    mac.predict = lambda inputs: {"y": inputs["ids"]}
    _, reply = probe(compiled(tmp_path, "model.mil", MIL))
    assert reply["signature"]["outputs"] == [{"name": "y", "dtype": "float32", "shape": [1, None]}]
    inputs, state = mac.fed[-1]
    assert {name: (a.dtype.name, a.shape) for name, a in inputs.items()} == {
        "ids": ("int32", (1, 32)),
        "x": ("float32", (3,)),
    }
    assert state == "state"


def test_a_signature_is_cleaned_and_bounded():
    rows = report([Tensor("\x1b[2J" + "n" * 999, "int32", ["a\nb", -1] * 99)] * 999, [])["inputs"]
    assert (len(rows), len(rows[0]["name"]), rows[0]["shape"]) == (64, 64, ["a b", None] * 8)
    assert rows[0]["name"].isprintable()


@pytest.mark.parametrize(
    ("module", "fix"), [("coremltools", "`coreml` extra"), ("coremltools.libcoremlpython", "up to 3.13")]
)
def test_an_incomplete_install_names_the_fix(mac, probe, monkeypatch, module, fix):
    monkeypatch.setitem(sys.modules, module, None)
    outcome, detail = probe("decode")
    assert (outcome, fix in detail) == ("unavailable", True)


@linux_only
def test_linux_has_no_core_ml(probe, tmp_path):
    assert probe("decode") == ("unavailable", "Core ML runs only on macOS; use the onnx backend here")
    assert list(tmp_path.iterdir()) == []
