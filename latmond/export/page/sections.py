"""The status page below the verdict. A section is one function, listed in `page.SECTIONS`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from xml.etree.ElementTree import Element

from latmond.core.units import format_duration, format_size
from latmond.detect.latency.detector import RATIO_WINDOW
from latmond.export.page.chart import chart
from latmond.export.page.markup import ago, badge, bar, card, figures, prose, shown, table, tag
from latmond.export.servers import notes, speed_sentence, trouble
from latmond.export.status import Json, device_rows, diagnosis_json, llm_row, process_rows, size_columns
from latmond.model.evidence import in_words
from latmond.model.memory import MemoryFinding
from latmond.model.readings import HOST, Values, value_of
from latmond.model.readings import Quantity as Q
from latmond.model.records import Incident, Kind
from latmond.model.snapshot import CanaryView, Snapshot
from latmond.model.verdicts import State

_LARGEST, _BUSIEST, _INCIDENTS = 5, 3, 8
_NEARLY_FULL = 0.9
_KINDS = {Kind.OOM_KILL: "OOM kill", Kind.GPU_RESET: "GPU reset"}


def _canary(view: CanaryView, now: float) -> Element:
    name = tag("h2", view.canary.name, tag("span.quiet", f" on {view.canary.device}"))
    numbers = (
        (f"Slowdown, last {RATIO_WINDOW} probes", shown(view.slowdown_ratio, "{:.2f}\u00d7".format)),
        ("Latest probe", format_duration(view.last.latency_seconds) if view.last else None),
        ("Baseline", shown(view.verdict.baseline_seconds, format_duration)),
    )
    evidence = view.evidence and view.state is not State.HEALTHY
    return tag(
        f"article.card.canary.{view.state}",
        tag("div.row", name, badge(view.state, view.state)),
        figures(numbers),
        chart(view, now),
        tag("p.quiet", in_words(view.evidence)) if evidence else None,
    )


def canaries(snapshot: Snapshot) -> Element | None:
    drawn = [_canary(view, snapshot.timestamp) for view in snapshot.canaries]
    return tag("section", *drawn, id="canaries") if drawn else None


def _per_second(row: Json, key: str, digits: int = 1) -> str | None:
    return shown(row.get(key), lambda tokens: f"{tokens:,.{digits}f}/s")


def _model(server: Json, row: Json) -> Element:
    numbers = (
        ("Decode", _per_second(row, "decode_tokens_per_second")),
        ("Usual at that depth", _per_second(row, "usual_tokens_per_second")),
        ("First token", shown(row.get("first_token_seconds"), format_duration)),
        ("Prefill", _per_second(row, "prefill_tokens_per_second", 0)),
        ("From the cache", shown(row.get("cache_ratio"), "{:.0%}".format)),
        ("Requests", f"{row['requests']:,}"),
    )
    return tag("div.model", tag("p", speed_sentence(server, row) or row.get("model")), figures(numbers))


def _server(row: Json, host_diagnosis: Json | None) -> Element:
    about = ", ".join(filter(None, (row.get("kind"), row.get("state"))))
    verdict = State.FAILING if row.get("failing") else row.get("verdict")
    name = tag("span", tag("b", row["server"]), tag("span.quiet", f" {about}"))
    loaded = (
        tag("small", f"Loaded: {each['model']}", shown(each.get("gpu_ratio"), ", {:.0%} on the GPU".format))
        for each in row["models"]
    )
    traffic = {} if row["speeds"] else row.get("traffic_tokens_per_second", {})
    numbers = (
        ("Probe's first token", shown(row.get("first_token_seconds"), format_duration)),
        ("Probe's decode", _per_second(row, "decode_tokens_per_second")),
        ("Probe's prefill", _per_second(row, "prefill_tokens_per_second", 0)),
        ("Traffic", _per_second(traffic, "decode")),
        ("Queue", shown(row.get("requests_waiting") or None, "{:.0f}".format)),
    )
    return tag(
        "div.server",
        tag("div", tag("div.row", name, badge(verdict, verdict) if verdict else tag("span")), *loaded),
        *(prose("p.second.warning", text) for text in trouble(row, host_diagnosis)),
        *(_model(row, each) for each in row["speeds"] if each["requests"]),
        figures(numbers),
        *(prose("p.quiet", text) for text in notes(row)),
    )


def servers(snapshot: Snapshot) -> Element | None:
    why = diagnosis_json(snapshot.summary.diagnosis)
    drawn = [_server(llm_row(view), why) for view in snapshot.llms]
    return card("LLM servers", *drawn) if drawn else None


def _pools(values: Values) -> Iterator[tuple[str, float | None, float | None]]:
    total, available = value_of(values, Q.MEMORY_TOTAL), value_of(values, Q.MEMORY_AVAILABLE)
    if total and available is not None:
        yield "Host", total - available, total
    for name, used, limit in (
        ("Cgroup", Q.CGROUP_MEMORY_USED, Q.CGROUP_MEMORY_LIMIT),
        ("Swap", Q.SWAP_USED, Q.SWAP_TOTAL),
    ):
        if size := value_of(values, limit):
            yield name, value_of(values, used), size
    for labels, amount in sorted(values.get(Q.DEVICE_MEMORY_USED, {}).items()):
        yield " ".join(labels), amount, value_of(values, Q.DEVICE_MEMORY_LIMIT, *labels)


def _pool(name: str, used: float, limit: float | None) -> Element:
    of = tag("span.quiet", f" of {format_size(limit)}") if limit else None
    filled = bar(used / limit, "warning" if used > _NEARLY_FULL * limit else "busy") if limit else None
    return tag("div.pool", tag("div.row", tag("span", name), tag("span", format_size(used), of)), filled)


def _leak(view: MemoryFinding) -> Element:
    numbers = (
        ("Runs out in", shown(view.exhaustion_seconds, format_duration)),
        ("Growth", shown(view.growth_bytes_per_second, lambda r: f"{format_size(r * 3600)}/h")),
        ("Holds", format_size(view.used_bytes)),
        ("Fills", ", ".join(view.pools) or None),
    )
    name = tag("b", "The host" if view.subject == HOST else view.subject)
    what = "running out" if view.collapsing else "cache too large" if view.cache else "leaking"
    return tag("div.leak.warning", tag("div.row", name, badge(what, "warning")), figures(numbers))


def memory(snapshot: Snapshot) -> Element:
    leaks = [_leak(view) for view in snapshot.memory_findings]
    judged = any(view.verdict.growth_bytes_per_second is not None for view in snapshot.leaks)
    forecast = "No leak is seen, so no shortage is forecast." if judged else "Too early for a forecast."
    pools = (_pool(name, used, limit) for name, used, limit in _pools(snapshot.values) if used is not None)
    room = (
        tag("p.quiet", f"{device} has room for {format_size(size)} more.")
        for (device,), size in snapshot.values.get(Q.DEVICE_MEMORY_HEADROOM, {}).items()
    )
    return card(
        "Memory", *leaks, *pools, *room, None if leaks or snapshot.shortage else tag("p.quiet", forecast)
    )


def devices(snapshot: Snapshot) -> Element | None:
    rows = [
        (
            tag("span", tag("b", row["device"]), tag("small", row.get("model"))),
            shown(row.get("busy_ratio"), "{:.0%}".format) if row.get("awake", True) else "asleep",
            shown(row.get("power_watts"), "{:.1f} W".format),
            shown(row.get("temperature_celsius"), "{:.0f} °C".format),
            shown(row.get("clock_hertz"), lambda hertz: f"{hertz / 1e9:.2f} GHz"),
        )
        for row in device_rows(snapshot.values)
    ]
    absent = {canary.device: why for canary, why in snapshot.left_out.items()}
    notes = [tag("p.quiet", f"No canary runs on {device}: {why}.") for device, why in absent.items()]
    headers = ("Device", "Busy", "Power", "Temp", "Clock")
    return card("Devices", table(headers, rows), *notes) if rows or notes else None


def _process(row: Json, culprit: str | None) -> Element:
    count = tag("span.quiet", f" \u00d7{row['instances']:.0f}") if row.get("instances", 1) > 1 else None
    blame = badge("culprit", "saturated") if row["process"] == culprit else None
    return tag("span", row["process"], count, " ", blame)


def processes(snapshot: Snapshot) -> Element | None:
    why, rows = snapshot.summary.diagnosis, process_rows(snapshot.values)
    culprit = why.culprit if why and not why.expected else None
    busiest = sorted(rows, key=lambda row: -row.get("cpu_cores", 0))[:_BUSIEST]
    named = {culprit, *(view.subject for view in snapshot.memory_findings)}
    named |= {row["process"] for row in busiest if row.get("cpu_cores", 0) >= 0.1}
    top = [row for at, row in enumerate(rows) if at < _LARGEST or row["process"] in named]
    sizes = size_columns(top)
    cells = [
        (
            _process(row, culprit),
            *(shown(column.get(row["process"]), format_size) for column in sizes.values()),
            shown(row.get("cpu_cores"), "{:.2f}".format),
        )
        for row in top
    ]
    headers = ("Process", *sizes, "Cores")
    return card("Top processes", table(headers, cells)) if top else None


def _incident(incident: Incident, now: float) -> Element:
    age = ago(now - incident.started)
    when = tag("time", age, datetime=datetime.fromtimestamp(incident.started, UTC).isoformat())
    lasted = None
    if incident.ended is not None and incident.ended > incident.started:
        lasted = f", for {format_duration(incident.ended - incident.started)}"
    kind = _KINDS.get(incident.kind) or incident.kind.replace("_", " ").capitalize()
    ongoing = badge("ongoing", "saturated") if incident.ended is None else None
    what = tag("span", tag("b", kind), f" {incident.subject} ", ongoing)
    account = tag("small", incident.account)
    return tag(
        "li", tag("div.row", what, tag("span.quiet", when, lasted)), account, id=f"incident-{incident.id}"
    )


def incidents(snapshot: Snapshot) -> Element:
    found = sorted(snapshot.history.incidents, key=lambda incident: incident.ended is not None)
    if not found:
        return card("Incidents", tag("p.quiet", "None recorded."))
    more = prose("p.quiet", "`latmond incidents` lists the rest.") if len(found) > _INCIDENTS else None
    return card("Incidents", tag("ul", *(_incident(i, snapshot.timestamp) for i in found[:_INCIDENTS])), more)
