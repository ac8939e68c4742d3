"""What ONNX Runtime and Core ML tell of a model."""

import math
from types import SimpleNamespace

from latmond.canaries.backends.coreml.plan import placement
from latmond.canaries.backends.coreml.signature import read_signature
from latmond.canaries.backends.onnx.trace import read_trace
from latmond.canaries.backends.onnx.vitis_report import require_npu_nodes
from latmond.llm.fields import rows, text
from latmond.llm.http import parse_json
from latmond.model.probes import CanaryError
from tests.fuzz import seeds
from tests.fuzz.target import Target, named, of_file


def onnx_trace(_):
    def parse(data):
        found = read_trace(parse_json(data))
        assert all(
            math.isfinite(start + seconds) and seconds >= 0 for *_, start, seconds in found.pop("nodes", ())
        )
        assert all(math.isfinite(work) and work >= 0 for work in found.values())

    return Target(parse, seeds.ONNX_TRACES, (ValueError,))


def vitis_report(folder):
    valid = seeds.documents({"deviceStat": [{"name": "all", "nodeNum": 5}, {"name": "NPU", "nodeNum": 3}]})
    return of_file(folder / "report.json", require_npu_nodes, valid)._replace(errors=(CanaryError,))


def coreml_plan(_):
    """A plan is objects, so the mutants are JSON that is made into them."""

    def block(holder):
        operations = [SimpleNamespace(row=row, blocks=[block(row)]) for row in rows(holder, "operations")]
        return SimpleNamespace(operations=operations)

    def structure(row):
        parts = [("part", structure(each)) for each in rows(row, "pipeline")]
        layers = [SimpleNamespace(row=each) for each in rows(row, "layers")]
        functions = {"main": SimpleNamespace(block=block(row))}
        return SimpleNamespace(
            program=rows(row, "operations") and SimpleNamespace(functions=functions),
            neuralnetwork=layers and SimpleNamespace(layers=layers),
            pipeline=parts and SimpleNamespace(sub_models=parts),
        )

    def usage(step):
        kind = text(step.row, "on")
        return SimpleNamespace(preferred_compute_device=type(kind, (), {})()) if kind.isidentifier() else None

    def cost(step):
        return SimpleNamespace(weight=weight) if type(weight := step.row.get("cost")) is float else None

    def parse(data):
        plan = SimpleNamespace(
            model_structure=structure(parse_json(data)),
            get_compute_device_usage_for_mlprogram_operation=usage,
            get_compute_device_usage_for_neuralnetwork_layer=usage,
            get_estimated_cost_for_mlprogram_operation=cost,
        )
        found = placement(plan, "main")
        assert found.operations[found.device]

    return Target(parse, seeds.COREML_PLANS, (ValueError,))


def _compiled(name, valid):
    def make(folder):
        (model := folder / "a.mlmodelc").mkdir()
        return of_file(model / name, lambda _: read_signature(model), valid)._replace(errors=(CanaryError,))

    return make


TARGETS = {
    **named(onnx_trace, vitis_report, coreml_plan),
    "coreml_metadata": _compiled("metadata.json", seeds.COREML_METADATA),
    "coreml_program": _compiled("model.mil", seeds.COREML_PROGRAMS),
}
