"""How `predict` and `capacity` print."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from latmond.cli.views.output import energy, figure, plain, table
from latmond.core.units import PREFIXES, format_duration, format_size, unit_for
from latmond.workbench.predict.roofline import Json

_PARTS = {
    "weights_bytes": "weights",
    "kv_cache_bytes": "KV cache",
    "recurrent_state_bytes": "recurrent state",
    "activations_bytes": "activations",
}


def _count(value: float) -> str:
    scale, suffix = unit_for(value, PREFIXES, "T", "B", "M", "k", "")
    return figure(value / scale) + suffix


def _heading(result: Json) -> str:
    what = f"{result.get('flops', 0):.3g} FLOPs"
    if total := result.get("parameters"):
        active = f" ({_count(used)} active)" if (used := result["active_parameters"]) < total else ""
        what = f"{_count(total)} parameters{active} in {result['quant']}"
    units = {"bandwidth_gb_per_second": "GB/s", "tflops": "TFLOPS"}
    figures = ", ".join(f"{figure(result[key])} {unit}" for key, unit in units.items() if key in result)
    return f"{what} on {result['device']}{f' ({figures})' if figures else ''}, batch {result['batch']}"


def _speeds(result: Json) -> Iterator[tuple[str, str, str]]:
    for phase, tokens in (
        ("prefill", "for {prompt_tokens} tokens"),
        ("decode", "at a context of {context_tokens}"),
    ):
        if rate := result.get(f"{phase}_tokens_per_second"):
            took = f"{format_duration(result[f'{phase}_seconds'])} {tokens.format_map(result)}"
            yield phase.title(), f"{figure(rate)} tokens/s", f"{took}, bound by {result[f'{phase}_bound']}"
    if "latency_seconds" in result:
        detail = f"the prompt and {result['generated_tokens']} tokens" if "generated_tokens" in result else ""
        if "bound" in result:
            detail = f"{figure(result['inferences_per_second'])} a second, bound by {result['bound']}"
        yield "Latency", format_duration(result["latency_seconds"]), detail
    if "energy_joules" in result:
        yield "Energy", energy(result["energy_joules"]), "an inference"
    elif "decode_joules_per_token" in result:
        yield "Energy", energy(result["decode_joules_per_token"]), "a decoded token"


def _memory(result: Json) -> Iterator[tuple[str, str, str]]:
    parts = ", ".join(f"{name} {format_size(result[key])}" for key, name in _PARTS.items() if key in result)
    yield "Memory", format_size(result["memory_bytes"]), parts
    for label, key, room in (("Fits", "fits", "limit"), ("Fits now", "fits_now", "free")):
        if result.get(key) is not None:
            size = format_size(result[f"memory_{room}_bytes"])
            yield label, "yes" if result[key] else "no", f"{size} {room}"


def _show_warnings(console: Console, result: Json) -> None:
    for warning in result["warnings"]:
        console.print(plain(f"Warning: {warning}", "yellow"))


def show_prediction(result: Json) -> None:
    console = Console(soft_wrap=True)
    console.print(plain(_heading(result), "bold"))
    for label, value, detail in (*_speeds(result), *_memory(result)):
        console.print(Text(f"{label:<9}{value:>15}  {detail}".rstrip(), "red" if value == "no" else ""))
    _show_warnings(console, result)
    for note in result["notes"]:
        console.print(plain(note, "dim"))


def show_devices(devices: list[Json]) -> None:
    keys = ("gpu_cores", "bandwidth_gb_per_second", "tflops", "memory_gib", "decode_watts")
    rows = ([each["name"], *(f"{each[key]:g}" if key in each else "" for key in keys)] for each in devices)
    Console().print(table(("<Device", ">GPU cores", ">GB/s", ">TFLOPS", ">GiB", ">Watts"), rows))
    print("host and host-cpu are this machine, measured.")


def show_capacity(result: Json) -> None:
    console = Console(soft_wrap=True)
    basis = f"{result['device']}'s limit" if result["basis"] == "gpu_limit" else "70% of memory"
    now = f"; {format_size(result['free_bytes'])} is free now" if "free_bytes" in result else ""
    console.print(plain(f"A model may take {format_size(result['limit_bytes'])} ({basis}){now}."))
    console.print(
        plain(f"The most parameters that fit, with a context of {result['context_tokens']} tokens:")
    )
    keys = ("parameters_now", "parameters_empty")
    rows = (
        [row["quant"], *((_count(row[key]) if row[key] else "none") if key in row else "" for key in keys)]
        for row in result["models"]
    )
    console.print(table(("<Precision", ">Now", ">Empty machine"), rows))
    _show_warnings(console, result)
