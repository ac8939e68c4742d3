"""Each architecture over a whole sequence `x[time, width]`, in float64, with no recurrence."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return x * sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


def rms(x):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5)


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def convolve(x, kernel):
    return np.stack([np.convolve(a, b)[: len(x)] for a, b in zip(x.T, kernel.T, strict=True)], 1)


def lags(x):
    return np.subtract.outer(np.arange(len(x)), np.arange(len(x)))


def decays(dt, rate):
    """[t, s, ...]: what is left at t of what came in at s."""
    total = np.cumsum(dt * rate, 0)
    left = np.exp(total[:, None] - total[None])
    left[lags(dt) < 0] = 0
    return left


def transformer(w, x):
    q, k, v = (part.reshape(len(x), -1, 64) for part in np.split(norm(x) @ w["to_qkv"], 3, 1))
    shares = np.tril(np.exp(np.einsum("thd,shd->hts", q, k) / 8))
    x = (
        x
        + np.einsum("hts,shd->thd", shares / shares.sum(-1, keepdims=True), v).reshape(x.shape) @ w["to_out"]
    )
    return x + (norm(x) @ w["to_up"]).clip(0) @ w["to_down"]


def mamba(w, x):
    u, gate = np.split(rms(x) @ w["to_in"], 2, 1)
    u = silu(convolve(u, w["conv"][::-1]) + w["conv_bias"])
    b, c, low_rank = np.split(u @ w["to_select"], [16, 32], 1)
    dt = np.log1p(np.exp(low_rank @ w["to_dt"] + w["dt_bias"]))
    y = np.einsum("tn,tsdn,sn,sd->td", c, decays(dt[..., None], w["decay"]), b, dt * u) + w["skip"] * u
    return x + (y * silu(gate)) @ w["to_out"]


def mamba2(w, x):
    """The paper's dual form: attention under a mask of decays."""
    inner = 2 * x.shape[1]
    gate, ubc, dt = np.split(rms(x) @ w["to_in"], [inner, 2 * inner + 256], 1)
    u, b, c = np.split(silu(convolve(ubc, w["conv"][::-1]) + w["conv_bias"]), [inner, inner + 128], 1)
    u, dt = u.reshape(len(x), -1, 64), np.log1p(np.exp(dt + w["dt_bias"]))
    y = np.einsum("ts,tsh,sh,shp->thp", c @ b.T, decays(dt, w["decay"].ravel()), dt, u) + w["skip"][:, 0] * u
    return x + rms(y.reshape(gate.shape) * silu(gate)) @ w["to_out"]


def rwkv(w, x):
    def shifted(x, name):
        mix = w[f"mix_{name}"]
        return (mix * x + (1 - mix) * np.vstack([0 * x[:1], x[:-1]])) @ w[f"to_{name}"]

    r, k, v = (shifted(norm(x), name) for name in "rkv")
    lag = lags(x)[..., None]
    shares = np.exp(np.where(lag == 0, w["bonus"], (lag - 1) * w["decay"]) + k) * (lag >= 0)
    x = x + (sigmoid(r) * (shares * v).sum(1) / shares.sum(1)) @ w["to_out"]
    return x + sigmoid(shifted(norm(x), "gate")) * (shifted(norm(x), "up").clip(0) ** 2 @ w["to_down"])


def responses(w, length):
    """[lag, ..., mode]: the integral of exp(pole * t) over each step."""
    poles = -0.5 + 1j * np.pi * np.arange(w["a_re"].shape[-1])
    return np.diff(np.exp(np.multiply.outer(np.arange(length + 1), w["dt"] * poles)) / poles, axis=0)


def s4d(w, x):
    kernel = 2 * (responses(w, len(x)) * (w["c_re"] + 1j * w["c_im"])).sum(-1).real
    value, gate = np.split(gelu(convolve(norm(x), kernel) + w["skip"] * norm(x)) @ w["to_out"], 2, 1)
    return x + value * sigmoid(gate)


def s5(w, x):
    states = convolve(norm(x) @ (w["to_b_re"] + 1j * w["to_b_im"]), responses(w, len(x)))
    y = gelu(2 * (states @ (w["to_c_re"] + 1j * w["to_c_im"])).real + w["skip"] * norm(x))
    return x + y * sigmoid(y @ w["to_gate"])
