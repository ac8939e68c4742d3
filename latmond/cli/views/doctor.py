"""Draws `doctor`'s report: what is there, then what to do."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding

from latmond.cli.views.output import plain, table
from latmond.core.units import format_duration, format_size

Json = dict[str, Any]

_STYLES = {"ok": "green", "failed": "red", "absent": "dim", "problem": "bold red", "note": "yellow"}


def _details(device: Json) -> Iterator[str]:
    if "rated_tops" in device:
        yield f"rated {device['rated_tops']:g} TOPS"
    if "firmware" in device:
        yield f"firmware {device['firmware']}"
    for pool, size in device.get("memory_limit_bytes", {}).items():
        yield f"{pool} up to {format_size(size)}"
    if not device.get("awake", True):
        yield "asleep"


def _model(row: Json) -> Iterator[str]:
    if times := row.get("load_seconds"):
        yield ", ".join(f"{key.replace('_', ' ')} {format_duration(value)}" for key, value in times.items())
    if operations := row.get("operations"):
        yield "operations: " + ", ".join(f"{count} on {device}" for device, count in operations.items())
    for side, tensors in row.get("signature", {}).items():
        yield f"{side}: " + ", ".join(f"{each['name']} {each['dtype']} {each['shape']}" for each in tensors)


def _parts(report: Json) -> Iterator[RenderableType]:
    def state(row: Json) -> RenderableType:
        return plain(row["state"], _STYLES[row["state"]])

    yield plain(f"latmond {report['version']} on {report['system']}, Python {report['python']}")
    devices = [
        (d["device"], d["model"], d.get("driver"), ", ".join(_details(d)))
        for d in report["devices"]
        if "model" in d
    ]
    sensors = [
        (row["sensor"], state(row), row.get("why") or f"{row['series']} series") for row in report["sensors"]
    ]
    canaries = [
        (
            row["canary"],
            row["device"],
            state(row),
            format_duration(row["latency_seconds"]) if "latency_seconds" in row else None,
            row.get("runtime", row["backend"]),
        )
        for row in report["canaries"]
    ]
    servers = [
        (
            row["server"],
            row["url"],
            row.get("kind"),
            row["state"],
            ", ".join(row.get("models", ())),
            row.get("source"),
        )
        for row in report["llms"]
    ]
    for headers, rows in (
        (("Device", "Model", "Driver", "Details"), devices),
        (("Sensor", "State", "Details"), sensors),
        (("Canary", "Device", "State", ">Latency", "Runtime"), canaries),
        (("Server", "URL", "Kind", "State", "Loaded", "Requests from"), servers),
    ):
        if rows:
            yield Group("", table(headers, rows))
    for row in report["canaries"]:
        if lines := [Padding(plain(line), (0, 0, 0, 2), expand=False) for line in _model(row)]:
            yield Group("", plain(f"{row['canary']} on {row['device']}:"), *lines)
    for finding in report["findings"]:
        severity = finding["severity"]
        yield Group("", plain(f"{severity.capitalize()}:", _STYLES[severity]) + " " + plain(finding["cause"]))
        yield from (Padding(plain(line), (0, 0, 0, 2), expand=False) for line in finding["fix"].split("\n"))
    if any(row["state"] == "ok" for row in report["canaries"]):
        yield Group("", plain("To measure how fast this machine's clocks rise, run `latmond doctor --ramp`."))
    count = sum(finding["severity"] == "problem" for finding in report["findings"])
    yield Group("", plain(f"{count or 'No'} problem{'' if count == 1 else 's'} found.", "bold"))


def render(report: Json) -> RenderableType:
    return Group(*_parts(report))


def _ramp_parts(report: Json) -> Iterator[RenderableType]:
    yield plain(f"latmond {report['version']} on {report['system']}")
    for row in report["ramps"]:
        lines = [trial["summary"] for trial in row.get("trials", ())]
        if row.get("failed") == "timeout":
            lines.append("Time ran out. To measure fewer canaries, add `--canary.cpu off`.")
        elif "failed" in row:
            lines.append(f"It could not run ({row['failed']}). `latmond doctor` tells why.")
        yield Group("", plain(f"{row['model']} on {row['device']}, with {row['backend']}:", "bold"))
        yield from (Padding(plain(line), (0, 0, 0, 2), expand=False) for line in lines)
    advice = (
        "Other load disturbs this, so measure an idle machine. To send us the figures, run "
        "`latmond doctor --ramp --json > ramp.json`. That file holds no host name, user name or path."
    )
    nothing = "There is nothing to measure, because the settings turn off every built-in canary."
    yield Group("", plain(advice if report["ramps"] else nothing))


def render_ramps(report: Json) -> RenderableType:
    return Group(*_ramp_parts(report))
