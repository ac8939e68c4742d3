"""numpy on one thread of the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from latmond.canaries.backends import LoadedModel
from latmond.canaries.models.architectures import build
from latmond.model.probes import Canary


class NumpyModel(LoadedModel):
    def __init__(self, canary: Canary) -> None:
        self.runtime = f"numpy {np.__version__}"
        self.net = net = build(canary, np, lambda array: array)
        self.bytes_moved, self.flops, self.signature = net.bytes_moved, net.flops, net.signature
        self._outputs: Sequence[Any] = ()

    def run(self) -> None:
        self._outputs = self.net.step(*self.net.arguments)

    def check(self) -> None:
        self.net.check(self._outputs)

    def outputs(self) -> Sequence[Any]:
        return self._outputs


load = NumpyModel
