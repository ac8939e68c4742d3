"""Fits the roofline's constants to the public results in llm_results.toml, and prints its errors.

usage: python -m scripts.fit_roofline [--write]
"""

import statistics
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from latmond.core.units import GIB
from latmond.workbench.predict import devices
from latmond.workbench.predict.devices import DeviceSpec, find_device, load_devices
from latmond.workbench.predict.model import ModelShape, from_parameters
from latmond.workbench.predict.quants import parse_quant
from latmond.workbench.predict.roofline import Job, decode_work, predict_model, prefill_work

JOB = Job(prompt=512, context=64)
"""llama-bench reads 512 tokens, and apart from that writes 128 from an empty cache."""
Fit = dict[str, float]


class Result(NamedTuple):
    chip: str
    """The same for its GPUs of every size, so that they are left out together."""
    device: DeviceSpec
    name: str
    model: ModelShape
    prefill: float
    decode: float

    @property
    def dense(self) -> bool:
        return self.model.routed_share == 1


def results() -> Iterator[Result]:
    known = load_devices()
    for entry in tomllib.loads(Path(__file__).with_name("llm_results.toml").read_text())["model"]:
        total = entry["billions"] * 1e9
        bits = 8 * entry["gib"] * GIB / total if "gib" in entry else parse_quant(entry["quant"])[1]
        model = from_parameters(total, entry["quant"], bits, entry.get("active_billions", 0) * 1e9)
        for name, prefill, decode in entry["runs"]:
            chip = name.rpartition("-")[0] if name[-1].isdigit() else name
            yield Result(chip, find_device(known, name), entry["name"], model, prefill, decode)


def _compute_share(row: Result, layer_microseconds: float) -> float:
    seconds = JOB.prompt / row.prefill - row.model.layers * layer_microseconds / 1e6
    return prefill_work(row.model, JOB).flops / seconds / (row.device.tflops * 1e12)


def _at_peak(row: Result) -> float:
    return decode_work(row.model, JOB).bytes_moved / (row.device.bandwidth_gb_per_second * 1e9)


def _fit_dense(rows: list[Result]) -> Fit:
    # Least squares on the relative error of a step's time.
    terms = np.array([[_at_peak(row) * row.decode, row.model.layers * row.decode / 1e6] for row in rows])
    slowness, layer = np.linalg.lstsq(terms, np.ones(len(rows)))[0]
    return {
        "bandwidth_efficiency": 1 / slowness,
        "compute_efficiency": statistics.median(_compute_share(row, layer) for row in rows),
        "layer_microseconds": layer,
    }


def _fit_experts(rows: list[Result], fits: dict[str, Fit]) -> Fit:
    layers, shares = [], []
    for row in rows:
        fit = fits.get(row.device.fit, fits["generic"])
        layers.append(1e6 * (1 / row.decode - _at_peak(row) / fit["bandwidth_efficiency"]) / row.model.layers)
        shares.append(_compute_share(row, layers[-1]) / fit["compute_efficiency"])
        layers[-1] -= fit["layer_microseconds"]
    return {
        "expert_layer_microseconds": statistics.median(layers),
        "expert_compute_efficiency": statistics.median(shares),
    }


def fit_all(rows: list[Result]) -> dict[str, Fit]:
    """One fit for each runtime, and `generic` over them all. What experts cost is shared."""
    dense, mixtures = [row for row in rows if row.dense], [row for row in rows if not row.dense]
    fits = {"generic": _fit_dense(dense)}
    for name in sorted({row.device.fit for row in dense}):
        fits[name] = _fit_dense([row for row in dense if row.device.fit == name])
    experts = _fit_experts(mixtures, fits) if mixtures else {}
    return {name: {k: float(f"{v:.3g}") for k, v in (fit | experts).items()} for name, fit in fits.items()}


def error(row: Result, phase: str, fit: Fit | None = None) -> float:
    """Of the product's own prediction, with the shipped constants unless given others."""
    predicted = predict_model(row.model, row.device.model_copy(update=fit), JOB)
    return abs(predicted[f"{phase}_tokens_per_second"] / getattr(row, phase) - 1)


def held_out(rows: list[Result], row: Result, phase: str, key: Callable[[Result], str]) -> float:
    """A chip that is alone in its fit gets the generic one, from the other chips."""
    fits = fit_all([other for other in rows if key(other) != key(row)])
    return error(row, phase, fits.get(row.device.fit, fits["generic"]))


def plain(row: Result, phase: str) -> float:
    """The peak bandwidth over the active weights' bytes, or the peak arithmetic over two FLOPs a weight."""
    active, device = row.model.active_parameters, row.device
    if phase == "prefill":
        return abs(device.tflops * 1e12 / (2 * active) / row.prefill - 1)
    size = row.model.weight_bytes * active / row.model.parameters
    return abs(device.bandwidth_gb_per_second * 1e9 / size / row.decode - 1)


def report(rows: list[Result]) -> Iterator[str]:
    groups = {
        "dense": [row for row in rows if row.dense],
        "dense, Apple": [row for row in rows if row.dense and row.chip != "strix-halo"],
        "dense, Strix Halo": [row for row in rows if row.dense and row.chip == "strix-halo"],
        "experts": [row for row in rows if not row.dense],
    }
    yield "| Error | Results | Left out, mean | Left out, worst | As shipped | Plain roofline |"
    yield "|---|---|---|---|---|---|"
    for phase in ("decode", "prefill"):
        for name, group in groups.items():
            key = (lambda row: row.name) if name == "experts" else (lambda row: row.chip)
            out = [held_out(rows, row, phase, key) for row in group]
            shipped, bare = (statistics.mean(judge(row, phase) for row in group) for judge in (error, plain))
            figures = f"{statistics.mean(out):.1%} | {max(out):.0%} | {shipped:.1%} | {bare:.0%}"
            yield f"| {phase.title()}, {name} | {len(group)} | {figures} |"


def main() -> None:
    if "--write" in sys.argv:
        lines = ["# Written by `python -m scripts.fit_roofline --write`."]
        for name, fit in fit_all(list(results())).items():
            lines += ["", f"[{name}]", *(f"{key} = {value}" for key, value in fit.items())]
        Path(devices.__file__).with_name("fits.toml").write_text("\n".join(lines) + "\n")
    print("\n".join(report(list(results()))))


if __name__ == "__main__":
    main()
