"""A model, reduced to what sets its speed and size."""

from dataclasses import dataclass, replace
from typing import NamedTuple

MAX_PARAMETERS, MAX_LAYERS = 1e15, 4096
STATE_BYTES = 4
"""Recurrent state is kept in fp32."""


class Weights(NamedTuple):
    parameters: float = 0
    size: float = 0

    def at(self, bits: float) -> "Weights":
        return Weights(self.parameters, self.parameters * bits / 8)


class Attention(NamedTuple):
    """One layer's, for each token that it looks back on."""

    cached_values: float
    flops: float
    window: int | None = None

    def seen(self, context: float) -> float:
        return min(context, self.window or context)


@dataclass(frozen=True)
class ModelShape:
    quant: str
    layers: int
    width: int
    body: Weights
    """What every token passes through."""
    head: Weights = Weights()  # noqa: RUF009 - immutable
    """The output layer, which a prompt needs only for its last token."""
    tables: Weights = Weights()  # noqa: RUF009
    """Embeddings that are only looked up: held, but not read through."""
    experts: Weights = Weights()  # noqa: RUF009
    routed_share: float = 1.0
    """The share of the experts that one token uses."""
    attention: tuple[Attention, ...] = ()
    state_values: float = 0
    generates: bool = True
    """False for an encoder, which has no decoding and keeps no cache."""
    trained_context: int | None = None
    """The most tokens that its file says it can hold."""
    notes: tuple[str, ...] = ()
    quant_note: str | None = None
    """Says that the precision is uncertain. It is dropped when --quant names one."""

    @property
    def parameters(self) -> float:
        return sum(part.parameters for part in (self.body, self.head, self.tables, self.experts))

    @property
    def active_parameters(self) -> float:
        return self.parameters - self.experts.parameters * (1 - self.routed_share)

    @property
    def weight_bytes(self) -> float:
        return sum(part.size for part in (self.body, self.head, self.tables, self.experts))

    def quantised(self, quant: str, bits: float) -> "ModelShape":
        return replace(
            self,
            quant=quant,
            quant_note=None,
            body=self.body.at(bits),
            head=self.head.at(bits),
            tables=self.tables.at(bits),
            experts=self.experts.at(bits),
        )


def from_parameters(parameters: float, quant: str, bits: float, active: float | None = None) -> ModelShape:
    """With the shape of a usual transformer of that size: 32 layers of 4096 at 7 billion, and 8 KV heads."""
    active = active or parameters
    like_dense = (parameters * active) ** 0.5
    layers = max(1, round(32 * (like_dense / 6.74e9) ** 0.35))
    width = max(1, round((like_dense / 12.5 / layers) ** 0.5))
    # About half of a mixture's active weights are attention and others that every token uses.
    shared = active / 2 if active < parameters else parameters
    return ModelShape(
        quant,
        layers,
        width,
        body=Weights(shared),
        experts=Weights(parameters - shared),
        routed_share=(active - shared) / (parameters - shared) if active < parameters else 1,
        attention=(Attention(2 * min(width, 1024), 4 * width),) * layers,
        notes=(f"Assumed {layers} layers and grouped-query attention. A model's file gives its real cache.",),
    ).quantised(quant, bits)
