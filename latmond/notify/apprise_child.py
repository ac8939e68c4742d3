"""A script that sends one message through Apprise. It reads one line of JSON, and prints one."""

import json
import logging
import os
import sys
import threading
from typing import Any


def _exit_at_end_of_input() -> None:
    """The daemon is gone, and its successor will send this message. Going on would send it twice."""
    os.read(0, 1)
    os._exit(1)


def _send(request: dict[str, str]) -> dict[str, Any]:
    import apprise
    import requests

    outcome: dict[str, Any] = {}
    send = requests.Session.send

    def send_and_note(session: requests.Session, prepared: Any, **options: Any) -> requests.Response:
        """Apprise passes on neither the status nor Retry-After, and lets a URL turn redirects on."""
        reply = send(session, prepared, **options | {"allow_redirects": False})
        outcome.update(status=reply.status_code, retry_after=reply.headers.get("Retry-After", ""))
        return reply

    class KeepFirstWarning(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            outcome.setdefault("said", record.getMessage()[:2000])

    requests.Session.send = send_and_note  # type: ignore[assignment]
    logging.getLogger("apprise").addHandler(KeepFirstWarning(logging.WARNING))
    sender = apprise.Apprise(asset=apprise.AppriseAsset(app_id="latmond", app_desc="latmond"))
    if not sender.add(request["url"]):
        return {"unknown": True}
    sent = sender.notify(request["body"], request["title"], request["type"], body_format="text")
    return outcome | {"sent": bool(sent)}


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    answer, sys.stdout = sys.stdout, sys.stderr  # A plugin may print.
    try:
        outcome = _send(request)
    except Exception as error:  # noqa: BLE001 - its text may quote the URL
        outcome = {"said": type(error).__name__}
    print(json.dumps(outcome), file=answer, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
