"""How alerts are being delivered, as a part of `/api/status` and in sentences."""

from collections.abc import Iterator
from typing import Any

from latmond.core.text import counted
from latmond.model.delivery import ReceiverView
from latmond.model.snapshot import DaemonView


def _row(view: ReceiverView) -> dict[str, Any]:
    return {key: value for key, value in vars(view).items() if value is not None}


def delivery_json(daemon: DaemonView) -> dict[str, Any] | None:
    if not (view := daemon.delivery):
        return None
    found = {
        "receivers": [*map(_row, view.receivers)],
        "heartbeat": view.heartbeat and _row(view.heartbeat),
        "outbox_error": view.outbox_error,
        "scraped": daemon.scraped,
    }
    return {key: value for key, value in found.items() if value is not None}


def no_one_is_told(status: dict[str, Any]) -> bool:
    return "notify" in status and not status["notify"]["receivers"] and not status["notify"]["scraped"]


def failures(status: dict[str, Any]) -> Iterator[str]:
    notify = status.get("notify", {})
    for row in notify.get("receivers", ()):
        if "error" in row:
            waiting = f" It has {counted(row['waiting'], 'message')} waiting." if row["waiting"] else ""
            yield f"The receiver {row['name']} cannot be told: {row['error']}.{waiting}"
    if why := notify.get("heartbeat", {}).get("error"):
        yield f"The heartbeat does not arrive: {why}."
    if "outbox_error" in notify:
        yield f"A restart would lose or repeat messages, as they cannot be saved: {notify['outbox_error']}."
