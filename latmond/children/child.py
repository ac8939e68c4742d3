"""The child's side of `latmond.children.supervisor`: answer JSON lines, and never outlive the parent."""

import ctypes
import importlib
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from latmond.core.text import describe
from latmond.model.readings import UnavailableError

Handler = Callable[[dict[str, Any]], dict[str, Any]]

PR_SET_PDEATHSIG = 1
ALARM_GRACE_SECONDS = 5


def _exit_at_end_of_input() -> None:
    os.read(0, 1)
    os._exit(0)


def _tie_to(parent: int) -> None:
    if sys.platform == "linux":
        # The kernel's own kill also reaches a child that is stopped, or hung with the GIL held.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)
    # The parent never writes to our standard input, so it ends only when the parent does.
    threading.Thread(target=_exit_at_end_of_input, daemon=True).start()


def serve(module: str, channel: int, parent: int) -> None:
    """Pass each request to `module.handle`, and send back what it returns."""
    _tie_to(parent)
    os.set_inheritable(channel, False)
    handle = importlib.import_module(module).handle
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        for line in requests:
            request, timeout = json.loads(line)
            # The alarm ends a child that hangs with the GIL held after its parent has gone.
            signal.alarm(math.ceil(timeout) + ALARM_GRACE_SECONDS)
            replies.write(json.dumps(handle(request), allow_nan=False).encode() + b"\n")
            replies.flush()
            signal.alarm(0)
    os._exit(0)  # A runtime's own clean-up can hang or crash.


def answering(answer: Handler) -> Handler:
    """A `handle` for a sensor's child, which sends its errors back for the daemon to raise."""

    def handle(request: dict[str, Any]) -> dict[str, Any]:
        try:
            return answer(request)
        except UnavailableError as error:
            return {"unavailable": describe(error)}
        except (OSError, ValueError) as error:
            return {"failed": describe(error)}

    return handle
