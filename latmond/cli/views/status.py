"""Draws `/api/status` for a terminal: the verdict first, then what it rests on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rich.console import Group, RenderableType

from latmond.cli.views.output import plain, table
from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.core.units import format_duration, format_rate, format_size
from latmond.export.status import server_note

Json = dict[str, Any]

_SHOWN_PROCESSES = 5
_COLOURS = {"healthy": "green", "saturated": "red", "failing": "red", "paused": "yellow", "busy": "blue"}


def _cell(row: Json, key: str, show: Callable[[Any], str]) -> str | None:
    return show(row[key]) if key in row else None


def _column(rows: list[Json], key: str, show: Callable[[Any], Any]) -> list[str | None]:
    return [_cell(row, key, show) for row in rows]


def _achieved(row: Json) -> str | None:
    """The rate that bounds it: bandwidth, where it does less than an operation for each byte."""
    bandwidth, flops = row.get("bandwidth_bytes_per_second"), row.get("flops_per_second")
    if not bandwidth or not flops:
        return None
    return format_rate(bandwidth, "B") if flops < bandwidth else format_rate(flops, "FLOP")


def _canaries(rows: list[Json]) -> RenderableType:
    return table(
        ("<Canary", "Device", "<State", ">Latency", ">Baseline", ">Slowdown", ">Achieved", "Signals"),
        (
            (
                row["canary"],
                row["device"],
                plain(row["state"], _COLOURS.get(row["state"], "")),
                _cell(row, "latency_seconds", format_duration),
                _cell(row, "baseline_seconds", format_duration),
                _cell(row, "slowdown_ratio", "{:.2f}x".format),
                _achieved(row),
                _cell(row, "signals", ", ".join),
            )
            for row in rows
        ),
    )


def _servers(rows: list[Json]) -> RenderableType:
    def model(row: Json) -> str:
        return str(row["model"]) + (f" ({row['gpu_ratio']:.0%} on GPU)" if "gpu_ratio" in row else "")

    column = partial(_column, rows)
    return _by_column(
        {
            "Server": column("server", str),
            "State": column("state", str),
            "Loaded": column("models", lambda models: ", ".join(map(model, models))),
            ">First token": column("first_token_seconds", format_duration),
            ">Decode": column("decode_tokens_per_second", "{:.1f} tok/s".format),
            ">Prefill": column("prefill_tokens_per_second", "{:.0f} tok/s".format),
            ">Queue": column("requests_waiting", "{:.0f}".format),
        }
    )


def _durations(seconds: Json) -> str | None:
    return ", ".join(f"{key} {format_duration(value)}" for key, value in seconds.items() if value) or None


def _device_time(row: Json) -> str:
    """A device that is open and has no time to show is still named."""
    times = row.get("engine_seconds", {})
    untimed = [device for device in row.get("device_open", {}) if not times.get(device)]
    return ", ".join(filter(None, [_durations(times), *untimed]))


def _by_column(columns: dict[str, list[str | None]]) -> RenderableType:
    return table(tuple(columns), zip(*columns.values(), strict=True))


def _devices(rows: list[Json]) -> RenderableType:
    column = partial(_column, rows)
    busy = zip(rows, column("busy_ratio", "{:.0%}".format), strict=True)
    return _by_column(
        {
            "Device": column("device", str),
            "Model": column("model", str),
            ">Busy": [cell if row.get("awake", True) else "asleep" for row, cell in busy],
            ">Power": column("power_watts", "{:.1f} W".format),
            ">Temp": column("temperature_celsius", "{:.0f} °C".format),
            ">Clock": column("clock_hertz", lambda hertz: f"{hertz / 1e6:.0f} MHz"),
            "Throttled so far": column("throttled_seconds", _durations),
        }
    )


def _pools(rows: list[Json]) -> RenderableType:
    pools = [(row, pool) for row in rows for pool in row["memory_used_bytes"]]

    def column(key: str) -> list[str | None]:
        return [_cell(row.get(key, {}), pool, format_size) for row, pool in pools]

    return _by_column(
        {
            "Memory": [f"{row['device']} {pool}" for row, pool in pools],
            ">Used": column("memory_used_bytes"),
            ">Limit": column("memory_limit_bytes"),
            ">Unowned": column("memory_unowned_bytes"),
        }
    )


def _processes(rows: list[Json]) -> RenderableType:
    busiest = sorted(rows, key=lambda row: -row.get("cpu_cores", 0))[:_SHOWN_PROCESSES]
    shown = [
        row
        for at, row in enumerate(rows)
        if at < _SHOWN_PROCESSES
        or (row in busiest and row.get("cpu_cores", 0) >= 0.1)
        or any(device.startswith("npu") for device in row.get("device_open", ()))
    ]
    pools = list(dict.fromkeys(pool for row in shown for pool in row.get("memory_bytes", {})))
    return _by_column(
        {
            "Process": [
                row["process"] + (f" ({row['instances']:.0f})" if row.get("instances", 1) > 1 else "")
                for row in shown
            ],
            **{
                f">{plain(pool.upper())}": [
                    _cell(row.get("memory_bytes", {}), pool, format_size) for row in shown
                ]
                for pool in pools
            },
            ">CPU cores": [_cell(row, "cpu_cores", "{:.2f}".format) for row in shown],
            "Device time": [_device_time(row) for row in shown],
        }
    )


def _leaks(rows: list[Json]) -> RenderableType:
    return table(
        ("Leaking", ">Holds", ">Growth", ">Runs out in"),
        (
            (
                plain(row["subject"], "red"),
                format_size(row["used_bytes"]),
                _cell(row, "growth_bytes_per_second", lambda rate: f"{format_size(rate * 3600)}/h"),
                _cell(row, "exhaustion_seconds", format_duration),
            )
            for row in rows
        ),
    )


def _notes(status: Json) -> Iterator[str]:
    for row in status["devices"]:
        if "memory_headroom_bytes" in row:
            yield f"{row['device']} has room for {format_size(row['memory_headroom_bytes'])} more."
    for row in status.get("llms", ()):
        if "why" in row:
            yield server_note(row)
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
    if any("regression" in row for row in status["canaries"]):
        yield "Go back to the old software, or run `latmond baseline accept`."
    if "store_error" in status:
        yield f"Baselines and incidents are not being saved: {status['store_error']}."
    if "reload_error" in status:
        yield f"The last reload was refused: {status['reload_error']}"


def _cause(verdict: Json) -> str:
    further = "; ".join(verdict.get("further_evidence", ()))
    return f"Cause: {verdict['diagnosis']['cause'].replace('_', ' ')}" + (
        f" ({further})." if further else "."
    )


def _parts(status: Json) -> Iterator[RenderableType]:
    verdict, leaking = status["verdict"], [row for row in status["leaks"] if row["leaking"]]
    yield plain(verdict["speed"], f"bold {_COLOURS.get(verdict['state'], '')}")
    if why := verdict.get("diagnosis"):
        yield plain(_cause(verdict))
        yield plain(why["advice"])
    yield plain(verdict["memory"], "bold red" if leaking else "")
    for draw, rows in (
        (_canaries, status["canaries"]),
        (_servers, status.get("llms", [])),
        (_leaks, leaking),
        (_devices, status["devices"]),
        (_pools, [row for row in status["devices"] if "memory_used_bytes" in row]),
        (_processes, status["processes"]),
    ):
        if rows:
            yield from ("", draw(rows))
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
