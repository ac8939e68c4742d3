"""Core ML, on the Neural Engine, the GPU or the CPU: a built-in model, or the owner's own."""

import hashlib
import importlib
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latmond.canaries.backends import LoadedModel
from latmond.canaries.backends.coreml import build
from latmond.canaries.backends.coreml.cache import cached, digest_of
from latmond.canaries.backends.coreml.compute_units import UNITS, units_for
from latmond.canaries.backends.coreml.plan import placement
from latmond.canaries.backends.coreml.signature import inputs_for, read_signature
from latmond.canaries.checks import Repeatable
from latmond.canaries.models.feed_forward import FeedForward, shape_of
from latmond.canaries.models.signature import Tensor, named_axes, report
from latmond.core.install import install_command
from latmond.core.text import describe
from latmond.model.devices import CPU
from latmond.model.probes import BUILT_IN_MODELS, Canary, CanaryError, Reason

_COMPILED = "model.mlmodelc"

_held_inputs: dict[str, dict[str, NDArray[Any]]] = {}
"""Kept after their model is dropped: Core ML would free them later without the GIL, and crash."""


def _core_ml() -> Any:
    if sys.platform != "darwin":
        raise CanaryError(Reason.UNAVAILABLE, "Core ML runs only on macOS; use the onnx backend here")
    for module, fix in (
        ("coremltools", f"install the `coreml` extra with `{install_command('coreml')}`"),
        # Where it has no wheel, pip installs it from source, without the part that runs models.
        ("coremltools.libcoremlpython", "use a Python that it has wheels for (9.0: up to 3.13)"),
    ):
        try:
            importlib.import_module(module)
        except ImportError as error:
            why = f"coremltools cannot be loaded by {sys.executable} ({describe(error)}); {fix}"
            raise CanaryError(Reason.UNAVAILABLE, why) from error
    return sys.modules["coremltools"]


def _numbers(output: object) -> object:
    """A classifier gives its scores as a map, and a regressor a bare number."""
    if isinstance(output, dict):
        return np.array([output[key] for key in sorted(output)])
    return np.array(output) if isinstance(output, int | float) else output


class CoreMlModel(LoadedModel):
    def __init__(self, canary: Canary) -> None:
        self._ct = _core_ml()
        self._canary, self._name = canary, Path(canary.model).name
        self._units = self._ct.ComputeUnit[
            UNITS[canary.compute_units or units_for(canary.device)].core_ml_name
        ]
        self._repeatable = Repeatable(compare=canary.verify)
        self._net: FeedForward[None] | None = None
        self._function, self._stateful = "main", False
        self.runtime = f"coremltools {self._ct.__version__}, {self._units.name}"
        self.compiled = self._built_in() if canary.model in BUILT_IN_MODELS else self._own_model()
        _held_inputs[canary.name] = self._inputs
        self._time_loading()
        self._read_plan()  # Last, since it would warm the caches that the first load is to show.

    @contextmanager
    def _step(self, what: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # coremltools raises plain Exception.
            ours = self._canary.model in BUILT_IN_MODELS or isinstance(error, OSError)
            why = f"Core ML cannot {what} {self._name}{advice}: {describe(error)}"
            raise CanaryError(Reason.ERROR if ours else Reason.BAD_MODEL, why) from error

    def _compile(self, source: Path, folder: Path) -> None:
        with self._step("compile"):
            self._ct.models.utils.compile_model(str(source), str(folder / _COMPILED))

    def _built_in(self) -> Path:
        shape = shape_of(self._canary.model, self._canary.device).in_half_precision()
        self.bytes_moved, self.flops = shape.bytes_moved, shape.flops
        digest = hashlib.sha256(Path(build.__file__).read_bytes() + self._ct.__version__.encode())
        self._net = FeedForward(shape, lambda matrix: digest.update(matrix.data))
        layout = build.layout(shape)
        self._inputs = {"x": self._net.input.T.copy().reshape(layout)}
        self.signature = report([Tensor("x", "float16", layout)], [Tensor("y", "float16", layout)])

        def fill(folder: Path) -> None:
            (scratch := folder / "scratch").mkdir()
            build.build_in_child(package := scratch / "model.mlpackage", shape)
            self._compile(package, folder)
            shutil.rmtree(scratch)

        return cached(self._canary.cache_dir, repr(shape), digest.hexdigest(), fill) / _COMPILED

    def _own_model(self) -> Path:
        path = Path(self._canary.model)
        inputs, outputs, self._stateful, self._function = read_signature(path)
        self.signature = report([each.tensor for each in inputs], [each.tensor for each in outputs])
        self._inputs = inputs_for(inputs, named_axes((each.tensor for each in inputs), self._canary.axes))
        if path.suffix == ".mlmodelc":
            return path
        folder = cached(
            self._canary.cache_dir, str(path), digest_of(path), lambda to: self._compile(path, to)
        )
        return folder / _COMPILED

    def _open(self) -> None:
        # MLModel would compile to a new path each time, and only warn when it fails.
        self._model = self._ct.models.CompiledMLModel(str(self.compiled), compute_units=self._units)
        self._state = self._model.make_state() if self._stateful else None

    def _time_loading(self) -> None:
        in_cache = self.compiled != Path(self._canary.model)
        advice = f" (delete {self.compiled.parent} to compile it afresh)" if in_cache else ""
        seconds = {}
        for phase, work in (("load", self._open), ("first_run", self.run), ("reload", self._open)):
            if phase == "reload":
                del self._state, self._model  # So that there are never two in memory.
            with self._step("run") if phase == "first_run" else self._step(phase, advice):
                began = time.perf_counter()
                work()
                seconds[phase] = time.perf_counter() - began
        self.load_seconds = seconds

    def _read_plan(self) -> None:
        from coremltools.models.compute_plan import MLComputePlan

        try:
            plan = MLComputePlan.load_from_path(str(self.compiled), compute_units=self._units)
            self.device, self.operations = placement(plan, self._function)
        except Exception as error:  # coremltools raises plain Exception.
            if self._units is not self._ct.ComputeUnit.CPU_ONLY:
                why = (
                    f"no compute plan tells where {self._name} runs ({describe(error)}); plans need "
                    'macOS 14.4 or later, and only compute_units = "cpu" does without one'
                )
                raise CanaryError(Reason.WRONG_DEVICE, why) from error
            self.device = CPU

    def run(self) -> None:
        self._outputs = self._model.predict(self._inputs, self._state)

    def check(self) -> None:
        if self._net:
            self._net.check(self._outputs["y"].reshape(self._net.shape.width, -1).T)
        else:
            self._repeatable.check(self.outputs())

    def outputs(self) -> list[Any]:
        return [_numbers(self._outputs[name]) for name in sorted(self._outputs)]


load = CoreMlModel
