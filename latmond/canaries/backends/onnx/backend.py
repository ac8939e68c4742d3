"""ONNX Runtime, on any provider: a built-in model, or the owner's own file."""

import json
import time
from pathlib import Path
from typing import Any

import onnxruntime as ort

from latmond.canaries.backends import LoadedModel
from latmond.canaries.backends.onnx.providers import CPU
from latmond.canaries.backends.onnx.session import open_session, require_provider
from latmond.canaries.backends.onnx.trace import read_trace
from latmond.canaries.backends.onnx.writer import write_model
from latmond.canaries.checks import Repeatable
from latmond.canaries.models.feed_forward import shape_of
from latmond.canaries.models.inputs import make_inputs
from latmond.canaries.models.signature import Tensor, named_axes, report
from latmond.core.text import describe
from latmond.model.probes import BUILT_IN_MODELS, Canary, CanaryError, Reason

_DTYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in ("float16", "bool")},
    **{f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_TRACED_RUNS = 4


def _declared(arguments: list[Any]) -> list[Tensor]:
    return [Tensor(each.name, _DTYPES.get(each.type, each.type), each.shape or []) for each in arguments]


class OnnxModel(LoadedModel):
    def __init__(self, canary: Canary) -> None:
        require_provider(provider := canary.provider or CPU)
        self.runtime = f"onnxruntime {ort.__version__}, {provider}"
        self._repeatable = Repeatable(compare=canary.verify)
        self._canary, self._net = canary, None
        if canary.model in BUILT_IN_MODELS:
            shape = shape_of(canary.model, canary.device)
            self.bytes_moved, self.flops = shape.bytes_moved, shape.flops
            path = Path(canary.cache_dir, f"{canary.model}-{canary.device}.onnx")
            self._net = write_model(path, shape)
            self.session, self._inputs = open_session(canary, path), {"x": self._net.input}
        else:
            self.session = open_session(canary, path := Path(canary.model))
            tensors = _declared(self.session.get_inputs())
            for tensor in tensors:
                if tensor.dtype not in _DTYPES.values():
                    why = f"its input {tensor.name} is a {tensor.dtype}, and not numbers"
                    raise CanaryError(Reason.BAD_MODEL, why)
            self._inputs = make_inputs(tensors, named_axes(tensors, canary.axes))
            try:
                began = time.perf_counter()
                self.run()
                self.trial_seconds = time.perf_counter() - began
            except Exception as error:  # Its errors share no base class.
                why = f"{Path(canary.model).name} loads, but fails its first run: {describe(error)}"
                raise CanaryError(Reason.BAD_MODEL, why) from error
        self._path = path
        self.signature = report(_declared(self.session.get_inputs()), _declared(self.session.get_outputs()))

    def run(self) -> None:
        self._outputs = self.session.run(None, self._inputs)

    def check(self) -> None:
        if self._net:
            self._net.check(self._outputs[0])
        else:
            self._repeatable.check(self._outputs)

    def outputs(self) -> list[Any]:
        return list(self._outputs)

    def trace_operators(self) -> dict[str, Any]:
        """In a session of its own, since tracing slows each run."""
        del self.session
        self.session = open_session(self._canary, self._path, Path(self._canary.cache_dir, "trace"))
        for _ in range(_TRACED_RUNS):
            self.run()
        return read_trace(json.loads(Path(self.session.end_profiling()).read_text(errors="replace")))


load = OnnxModel
