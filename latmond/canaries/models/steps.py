"""One layer's decoding step of each architecture, for any array module `xp` with numpy's API.

Each is `step(xp, weights, x, *state) -> (y, *state)`, with a row of `x` for each sequence in the batch.
Norms have no learned gain, and complex numbers are pairs of real arrays, which every device can compile.
"""

from collections.abc import Mapping
from typing import Any

Weights = Mapping[str, Any]
Arrays = tuple[Any, ...]

HEAD = 64
MAMBA_STATE, MAMBA2_STATE = 16, 128


def _sigmoid(xp: Any, x: Any) -> Any:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)  # Unlike exp, it cannot overflow.


def _silu(xp: Any, x: Any) -> Any:
    return x * _sigmoid(xp, x)


def _gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def _rms_norm(xp: Any, x: Any) -> Any:
    return x / xp.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)


def _layer_norm(xp: Any, x: Any) -> Any:
    return _rms_norm(xp, x - x.mean(axis=-1, keepdims=True))


def _convolve(xp: Any, w: Weights, x: Any, past: Any) -> Arrays:
    window = xp.concatenate([past, x[:, None]], axis=1)
    return _silu(xp, (window * w["conv"]).sum(axis=1) + w["conv_bias"]), window[:, 1:]


def _advance(w: Weights, re: Any, im: Any, add_re: Any, add_im: Any) -> Arrays:
    return w["a_re"] * re - w["a_im"] * im + add_re, w["a_re"] * im + w["a_im"] * re + add_im


def transformer(xp: Any, w: Weights, x: Any, keys: Any, values: Any) -> Arrays:
    """Vaswani et al. 2017, with each norm before its block."""
    qkv = (_layer_norm(xp, x) @ w["to_qkv"]).reshape(x.shape[0], 3, -1, 1, HEAD)
    keys, values = xp.concatenate([keys, qkv[:, 1]], axis=2), xp.concatenate([values, qkv[:, 2]], axis=2)
    scores = qkv[:, 0] @ keys.swapaxes(2, 3) / HEAD**0.5
    shares = xp.exp(scores - scores.max(axis=-1, keepdims=True))
    x = x + (shares @ values / shares.sum(axis=-1, keepdims=True)).reshape(x.shape) @ w["to_out"]
    return x + xp.maximum(_layer_norm(xp, x) @ w["to_up"], 0) @ w["to_down"], keys, values


def mamba(xp: Any, w: Weights, x: Any, past: Any, h: Any) -> Arrays:
    """Gu and Dao 2023: the input chooses the step, B and C, and every state has its own decay."""
    u, gate = xp.split(_rms_norm(xp, x) @ w["to_in"], 2, axis=-1)
    u, past = _convolve(xp, w, u, past)
    b, c, low_rank = xp.split(u @ w["to_select"], [MAMBA_STATE, 2 * MAMBA_STATE], axis=-1)
    dt = xp.logaddexp(low_rank @ w["to_dt"] + w["dt_bias"], 0.0)
    h = xp.exp(dt[..., None] * w["decay"]) * h + (dt * u)[..., None] * b[:, None]
    y = (h @ c[..., None])[..., 0] + w["skip"] * u
    return x + (y * _silu(xp, gate)) @ w["to_out"], past, h


def mamba2(xp: Any, w: Weights, x: Any, past: Any, h: Any) -> Arrays:
    """Dao and Gu 2024: one decay for each head, and a larger state."""
    inner = 2 * x.shape[1]
    gate, ubc, dt = xp.split(_rms_norm(xp, x) @ w["to_in"], [inner, 2 * (inner + MAMBA2_STATE)], axis=-1)
    ubc, past = _convolve(xp, w, ubc, past)
    u, b, c = xp.split(ubc, [inner, inner + MAMBA2_STATE], axis=-1)
    u, dt = u.reshape(x.shape[0], -1, HEAD, 1), xp.logaddexp(dt + w["dt_bias"], 0.0)[..., None, None]
    h = xp.exp(dt * w["decay"]) * h + dt * u * b[:, None, None]
    y = (h @ c[:, None, :, None] + w["skip"] * u).reshape(gate.shape)
    return x + _rms_norm(xp, y * _silu(xp, gate)) @ w["to_out"], past, h


def rwkv(xp: Any, w: Weights, x: Any, last: Any, last_mixed: Any, top: Any, bottom: Any, peak: Any) -> Arrays:
    """Peng et al. 2023 (RWKV-4). `top` and `bottom` are stored over exp(peak), so they cannot overflow."""
    now = _layer_norm(xp, x)
    r, k, v = ((last + w[f"mix_{name}"] * (now - last)) @ w[f"to_{name}"] for name in "rkv")
    high = xp.maximum(peak, w["bonus"] + k)
    old, new = xp.exp(peak - high), xp.exp(w["bonus"] + k - high)
    x = x + (_sigmoid(xp, r) * (old * top + new * v) / (old * bottom + new)) @ w["to_out"]
    high = xp.maximum(peak + w["decay"], k)
    old, new = xp.exp(peak + w["decay"] - high), xp.exp(k - high)
    mixed = _layer_norm(xp, x)
    gate, up = ((last_mixed + w[f"mix_{n}"] * (mixed - last_mixed)) @ w[f"to_{n}"] for n in ("gate", "up"))
    y = x + _sigmoid(xp, gate) * (xp.square(xp.maximum(up, 0)) @ w["to_down"])
    return y, now, mixed, old * top + new * v, old * bottom + new, high


def s4d(xp: Any, w: Weights, x: Any, re: Any, im: Any) -> Arrays:
    """Gu et al. 2022: a diagonal system for each channel. Its modes come in conjugate pairs."""
    u = _layer_norm(xp, x)
    re, im = _advance(w, re, im, w["b_re"] * u[..., None], w["b_im"] * u[..., None])
    y = 2 * (w["c_re"] * re - w["c_im"] * im).sum(axis=-1) + w["skip"] * u
    value, gate = xp.split(_gelu(xp, y) @ w["to_out"], 2, axis=-1)
    return x + value * _sigmoid(xp, gate), re, im


def s5(xp: Any, w: Weights, x: Any, re: Any, im: Any) -> Arrays:
    """Smith et al. 2023: one diagonal system for all channels."""
    u = _layer_norm(xp, x)
    p, q = u @ w["to_b_re"], u @ w["to_b_im"]
    re, im = _advance(w, re, im, w["b_re"] * p - w["b_im"] * q, w["b_re"] * q + w["b_im"] * p)
    y = _gelu(xp, 2 * (re @ w["to_c_re"] - im @ w["to_c_im"]) + w["skip"] * u)
    return x + y * _sigmoid(xp, y @ w["to_gate"]), re, im
