"""Draws `/api/status` for a terminal: the verdict first, then what it rests on."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

from rich.console import Group, RenderableType

from latmond.cli.views.output import plain, table
from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.core.units import format_duration, format_rate, format_size
from latmond.export import servers
from latmond.export.delivery import failures, no_one_is_told
from latmond.export.status import Json, size_columns
from latmond.model.delivery import NO_ONE_TOLD
from latmond.model.devices import DeviceKind
from latmond.workbench.predict.expected import slow_model_notes

_SHOWN_PROCESSES = 5
_COLOURS = {"healthy": "green", "saturated": "red", "failing": "red", "paused": "yellow", "busy": "blue"}

Columns = dict[str, Callable[[Json], object]]
"""Each header, as `table` takes it, and what makes its cell from a row."""


def _field(key: str, show: Callable[[Any], str | None] = str) -> Callable[[Json], str | None]:
    return lambda row: show(row[key]) if key in row else None


def _achieved(row: Json) -> str | None:
    """The rate that bounds it: bandwidth, where it does less than an operation for each byte."""
    bandwidth, flops = row.get("bandwidth_bytes_per_second"), row.get("flops_per_second")
    if not bandwidth or not flops:
        return None
    return format_rate(bandwidth, "B") if flops < bandwidth else format_rate(flops, "FLOP")


def _model(row: Json) -> str:
    return str(row["model"]) + (f" ({row['gpu_ratio']:.0%} on GPU)" if "gpu_ratio" in row else "")


def _durations(seconds: Json) -> str | None:
    return ", ".join(f"{key} {format_duration(value)}" for key, value in seconds.items() if value) or None


def _device_time(row: Json) -> str:
    """A device that is open and has no time to show is still named."""
    times = row.get("engine_seconds", {})
    untimed = [device for device in row.get("device_open", {}) if not times.get(device)]
    return ", ".join(filter(None, [_durations(times), *untimed]))


def _busy(row: Json) -> str | None:
    return _field("busy_ratio", "{:.0%}".format)(row) if row.get("awake", True) else "asleep"


def _process(row: Json) -> object:
    return row["process"] + (f" ({row['instances']:.0f})" if row.get("instances", 1) > 1 else "")


def _size_in(key: str, pool: str, row: Json) -> str | None:
    return _field(pool, format_size)(row.get(key, {}))


def _size_of(column: dict[str, float], row: Json) -> str | None:
    return _field(row["process"], format_size)(column)


_CANARIES: Columns = {
    "<Canary": itemgetter("canary"),
    "Device": itemgetter("device"),
    "<State": lambda row: plain(row["state"], _COLOURS.get(row["state"], "")),
    ">Latency": _field("latency_seconds", format_duration),
    ">Baseline": _field("baseline_seconds", format_duration),
    ">Slowdown": _field("slowdown_ratio", "{:.2f}x".format),
    ">Achieved": _achieved,
    "Signals": _field("signals", ", ".join),
}
_SERVERS: Columns = {
    "Server": _field("server"),
    "State": _field("state"),
    "<Requests": lambda row: plain(row.get("verdict", ""), _COLOURS.get(row.get("verdict", ""), "")),
    "Loaded": _field("models", lambda models: ", ".join(map(_model, models))),
    ">First token": _field("first_token_seconds", format_duration),
    ">Decode": _field("decode_tokens_per_second", "{:.1f} tok/s".format),
    ">Prefill": _field("prefill_tokens_per_second", "{:.0f} tok/s".format),
    ">Queue": _field("requests_waiting", "{:.0f}".format),
}
_SPEEDS: Columns = {
    "Model": _field("model"),
    ">Requests": _field("requests"),
    ">Loads": _field("loads"),
    ">First token": _field("first_token_seconds", format_duration),
    ">Prefill": _field("prefill_tokens_per_second", "{:.0f} tok/s".format),
    ">From cache": _field("cache_ratio", "{:.0%}".format),
}
_LEAKS: Columns = {
    "Growing": lambda row: plain(row["subject"], "red"),
    ">Holds": lambda row: format_size(row["used_bytes"]),
    "Fills": _field("pools", ", ".join),
    ">Growth": _field("growth_bytes_per_second", lambda rate: f"{format_size(rate * 3600)}/h"),
    ">Runs out in": _field("exhaustion_seconds", format_duration),
}
_DEVICES: Columns = {
    "Device": _field("device"),
    "Model": _field("model"),
    ">Busy": _busy,
    ">Power": _field("power_watts", "{:.1f} W".format),
    ">Temp": _field("temperature_celsius", "{:.0f} °C".format),
    ">Clock": _field("clock_hertz", lambda hertz: f"{hertz / 1e6:.0f} MHz"),
    "Throttled so far": _field("throttled_seconds", _durations),
}
_POOLS: Columns = {
    "Memory": lambda row: f"{row['device']} {row['pool']}",
    ">Used": lambda row: _size_in("memory_used_bytes", row["pool"], row),
    ">Limit": lambda row: _size_in("memory_limit_bytes", row["pool"], row),
    ">Unowned": lambda row: _size_in("memory_unowned_bytes", row["pool"], row),
}


def _processes(rows: list[Json]) -> tuple[Columns, list[Json]]:
    busiest = sorted(rows, key=lambda row: -row.get("cpu_cores", 0))[:_SHOWN_PROCESSES]
    shown = [
        row
        for at, row in enumerate(rows)
        if at < _SHOWN_PROCESSES
        or (row in busiest and row.get("cpu_cores", 0) >= 0.1)
        or any(device.startswith(DeviceKind.NPU) for device in row.get("device_open", ()))
    ]
    sizes = {f">{header}": partial(_size_of, column) for header, column in size_columns(shown).items()}
    cores = _field("cpu_cores", "{:.2f}".format)
    return {"Process": _process, **sizes, ">CPU cores": cores, "Device time": _device_time}, shown


def _notes(status: Json) -> Iterator[str]:
    for row in status["devices"]:
        if "memory_headroom_bytes" in row:
            yield f"{row['device']} has room for {format_size(row['memory_headroom_bytes'])} more."
    yield from map(" ".join, slow_model_notes(status))
    if status.get("on_battery"):
        yield "On battery: canaries run less often, and have baselines of their own."
    if count := status.get("processes_unreadable"):
        yield f"Processes that latmond may not read: {count:.0f}. See `latmond doctor`."
    if (count := status.get("rocm_processes", 0)) > 1:
        yield f"{count:.0f} processes have ROCm open, which can make an idle GPU read 100% busy."


def _problems(status: Json) -> Iterator[str]:
    for row in status["canaries"]:
        if row["state"] == "failing":
            yield f"Canary {row['canary']} on {row['device']} is failing: {'; '.join(row['evidence'])}"
    for device, why in {row["device"]: row["why"] for row in status["canaries_left_out"]}.items():
        yield f"No canary runs on {device}: {why}. See `latmond doctor`."
    for row in status["sensors"]:
        if not row["up"]:
            yield f"Sensor {row['sensor']} is down: {row['error']}"
    if any("regression" in row for row in (*status["canaries"], *status.get("llms", ()))):
        yield "Go back to the old software, or run `latmond baseline accept`."
    if "store_error" in status:
        yield f"Baselines and incidents are not being saved: {status['store_error']}."
    yield from failures(status)
    if no_one_is_told(status):
        yield NO_ONE_TOLD
    if "reload_error" in status:
        yield f"The last reload was refused: {status['reload_error']}"


def _table(columns: Columns, rows: list[Json]) -> Iterator[RenderableType]:
    if rows:
        yield from ("", table(tuple(columns), ([cell(row) for cell in columns.values()] for row in rows)))


def _servers(status: Json) -> Iterator[RenderableType]:
    """The table of all servers, and then what each one's real requests show."""
    yield from _table(_SERVERS, rows := status.get("llms", []))
    for row in rows:
        speeds = row.get("speeds", [])
        said = [
            *(plain(text, "yellow") for text in servers.trouble(row, status["verdict"].get("diagnosis"))),
            *map(plain, servers.notes(row)),
            *(plain(text) for each in speeds if (text := servers.speed_sentence(row, each))),
        ]
        if said:
            yield Group("", *said)
        yield from _table(_SPEEDS, speeds)


def _parts(status: Json) -> Iterator[RenderableType]:
    verdict = status["verdict"]
    memory = plain(verdict["memory"], "bold red" if verdict.get("memory_finding") else "")
    if verdict.get("memory_first"):
        yield memory
    yield plain(verdict["speed"], f"bold {_COLOURS.get(verdict['state'], '')}")
    if why := verdict.get("diagnosis"):
        further = "; ".join(verdict.get("further_evidence", ()))
        yield plain(f"Cause: {why['cause'].replace('_', ' ')}{f' ({further})' if further else ''}.")
        yield plain(why["advice"])
    if not verdict.get("memory_first"):
        yield memory
    pools = [row | {"pool": pool} for row in status["devices"] for pool in row.get("memory_used_bytes", ())]
    yield from _table(_CANARIES, status["canaries"])
    yield from _servers(status)
    for columns, rows in (
        (_LEAKS, status.get("memory_findings", [])),
        (_DEVICES, status["devices"]),
        (_POOLS, pools),
        _processes(status["processes"]),
    ):
        yield from _table(columns, rows)
    if notes := [plain(note) for note in _notes(status)]:
        yield Group("", *notes)
    if problems := [plain(problem, "yellow") for problem in _problems(status)]:
        yield Group("", *problems)


def render(status: Json) -> RenderableType:
    try:
        return Group(*_parts(status))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"the reply is not a status that this latmond can read ({describe(error)})"
        ) from error
