"""What runs inside the workbench's worker: one model, with each run timed apart."""

import gc
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

from latmond.canaries.backends import LoadedModel
from latmond.canaries.models.function import FunctionModel
from latmond.canaries.outputs import output_range, save_outputs
from latmond.canaries.worker import loader
from latmond.core.text import describe
from latmond.core.units import KIB
from latmond.model.probes import Canary, CanaryError

Reply = dict[str, Any]


class Profiler:
    """Each public method answers the request of its name."""

    _model: LoadedModel

    def _load_seconds(self) -> float:
        """The time to load the model, without the trial run that a backend may make meanwhile."""
        began = time.perf_counter()
        self._model = self._load(self._canary)
        return time.perf_counter() - began - getattr(self._model, "trial_seconds", 0.0)

    def load(self, canary: dict[str, Any]) -> Reply:
        self._canary = Canary(**canary)
        own = self._canary.backend == "python"
        self._load: Callable[[Canary], LoadedModel] = FunctionModel if own else loader(self._canary)
        loading, model = self._load_seconds(), self._model
        model.prepare()
        began = time.perf_counter()
        model.run()
        first = time.perf_counter() - began
        seconds = {"load": loading, "first_run": getattr(model, "trial_seconds", None) or first}
        return {
            "runtime": model.runtime,
            "device": model.device or self._canary.device or None,
            "load_seconds": dict(model.load_seconds) or seconds,
            "signature": dict(model.signature),
            "operations": dict(model.operations),
            "flops": model.flops,
            "bytes_moved": model.bytes_moved,
        }

    def time(self, seconds: float, runs: int) -> Reply:
        """At least one run, and more until either limit is reached."""
        clock, run = time.perf_counter, self._model.run
        starts, lengths, origin = list[float](), list[float](), clock()
        while True:
            self._model.prepare()
            began = clock()
            run()
            ended = clock()
            starts.append(began - origin)
            lengths.append(max(ended - began, 1e-9))
            if ended - origin >= seconds or len(lengths) >= runs:
                return {"starts": starts, "seconds": lengths}

    def peak(self) -> Reply:
        """On Linux the caller reads this process's own peak, because `ru_maxrss` includes the parent's."""
        on_mac = sys.platform == "darwin"
        own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if on_mac else 0
        # The largest child that has ended, whose peak may have been too short to see from outside.
        child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if on_mac else KIB)
        return {"bytes": max(own, child, self._model.runtime_memory().get("peak", 0))}

    def save(self, path: str) -> Reply:
        save_outputs(self._model.outputs(), path)
        return {}

    def inspect(self) -> Reply:
        reply: Reply = {"outputs": output_range(self._model.outputs())}
        try:
            self._model.check()
        except CanaryError as error:
            reply["wrong"] = describe(error)
        return reply

    def reload(self) -> Reply:
        """Python would not import a function's module twice, and Core ML has timed its own."""
        if isinstance(self._model, FunctionModel) or self._model.load_seconds:
            return {}
        del self._model  # So that there are never two in memory.
        gc.collect()
        return {"reload": self._load_seconds()}

    def operators(self) -> Reply:
        trace = getattr(self._model, "trace_operators", None)
        return trace() if trace else {}


_session = Profiler()


def handle(request: dict[str, Any]) -> Reply:
    try:
        reply: Reply = getattr(_session, request.pop("do"))(**request)
    except Exception as error:  # noqa: BLE001 - runtimes raise what they like
        return {"failed": describe(error)}
    return reply
