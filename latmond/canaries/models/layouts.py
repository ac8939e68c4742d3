"""The shapes of each architecture's weights and state, which tell its cost before anything is made."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from latmond.canaries.models.steps import HEAD, MAMBA2_STATE, MAMBA_STATE
from latmond.model.probes import CanaryError, Reason

Shapes = Mapping[str, tuple[int, ...]]

CONTEXT = 256
"""The tokens in the Transformer's cache."""
_CONV = 4
_S4D_MODES = 32


@dataclass(frozen=True)
class Layout:
    weights: Shapes
    """Those named `to_*` are matrices that a row is multiplied by."""
    state: Shapes
    """Of one sequence."""
    flops_per_state: int
    """The multiplications and additions for each value of the state."""

    @property
    def weight_values(self) -> int:
        return sum(map(math.prod, self.weights.values()))

    @property
    def state_values(self) -> int:
        return sum(map(math.prod, self.state.values()))

    @property
    def flops(self) -> int:
        """For one token, without norms, activations and other work in proportion to the width."""
        matrices = sum(math.prod(shape) for name, shape in self.weights.items() if name.startswith("to_"))
        return 2 * matrices + self.flops_per_state * self.state_values


def _heads(model: str, width: int) -> int:
    if width % HEAD:
        raise CanaryError(Reason.BAD_MODEL, f"{model}'s size must be a multiple of {HEAD}, not {width}")
    return width // HEAD


def _transformer(d: int) -> Layout:
    weights = {"to_qkv": (d, 3 * d), "to_out": (d, d), "to_up": (d, 4 * d), "to_down": (4 * d, d)}
    return Layout(weights, dict.fromkeys(("keys", "values"), (_heads("transformer", d), CONTEXT, HEAD)), 2)


def _mamba(d: int) -> Layout:
    inner, rank = 2 * d, -(-d // 16)
    weights: Shapes = {
        "to_in": (d, 2 * inner),
        "conv": (_CONV, inner),
        "to_select": (inner, 2 * MAMBA_STATE + rank),
        "to_dt": (rank, inner),
        "decay": (inner, MAMBA_STATE),
        "to_out": (inner, d),
        **dict.fromkeys(("conv_bias", "dt_bias", "skip"), (inner,)),
    }
    return Layout(weights, {"conv": (_CONV - 1, inner), "ssm": (inner, MAMBA_STATE)}, 6)


def _mamba2(d: int) -> Layout:
    inner, heads = 2 * d, 2 * _heads("mamba2", d)
    convolved = inner + 2 * MAMBA2_STATE
    weights: Shapes = {
        "to_in": (d, inner + convolved + heads),
        "conv": (_CONV, convolved),
        "conv_bias": (convolved,),
        "dt_bias": (heads,),
        "to_out": (inner, d),
        **dict.fromkeys(("decay", "skip"), (heads, 1, 1)),
    }
    return Layout(weights, {"conv": (_CONV - 1, convolved), "ssm": (heads, HEAD, MAMBA2_STATE)}, 5)


def _rwkv(d: int) -> Layout:
    weights: Shapes = {
        **dict.fromkeys(("to_r", "to_k", "to_v", "to_out", "to_gate"), (d, d)),
        "to_up": (d, 4 * d),
        "to_down": (4 * d, d),
        **dict.fromkeys(("mix_r", "mix_k", "mix_v", "mix_gate", "mix_up", "bonus", "decay"), (d,)),
    }
    return Layout(weights, dict.fromkeys(("last", "last_mixed", "top", "bottom", "peak"), (d,)), 5)


def _s4d(d: int) -> Layout:
    weights: Shapes = {
        **dict.fromkeys(("a_re", "a_im", "b_re", "b_im", "c_re", "c_im"), (d, _S4D_MODES)),
        "dt": (d, 1),
        "skip": (d,),
        "to_out": (d, 2 * d),
    }
    return Layout(weights, dict.fromkeys(("real", "imaginary"), (d, _S4D_MODES)), 7)


def _s5(d: int) -> Layout:
    modes = -(-d // 2)  # With their conjugates, the state is as wide as the model.
    weights: Shapes = {
        **dict.fromkeys(("a_re", "a_im", "b_re", "b_im", "dt"), (modes,)),
        **dict.fromkeys(("to_b_re", "to_b_im"), (d, modes)),
        **dict.fromkeys(("to_c_re", "to_c_im"), (modes, d)),
        "skip": (d,),
        "to_gate": (d, d),
    }
    return Layout(weights, dict.fromkeys(("real", "imaginary"), (modes,)), 7)


LAYOUTS: Mapping[str, Callable[[int], Layout]] = {
    "transformer": _transformer,
    "mamba": _mamba,
    "mamba2": _mamba2,
    "rwkv": _rwkv,
    "s4d": _s4d,
    "s5": _s5,
}
