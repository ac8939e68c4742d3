"""The real worker, but every probe reports the same latency, so no verdict depends on the test machine.

A file `suspend` in the daemon's folder stops it within its next probe, and says how that probe ends.
"""

import os
import signal
import sys
from pathlib import Path

from latmond.canaries import worker
from latmond.children.child import serve

LATENCY = 0.01
_SPOILED = {"slow": {"latency_seconds": 1000 * LATENCY}, "lost": {"failed": "error", "detail": "device lost"}}


def handle(request):
    reply, order = worker.handle(request), Path("suspend")
    if "latency_seconds" in reply:
        reply |= {"latency_seconds": LATENCY, "wakeup_seconds": LATENCY, "cost_seconds": 2 * LATENCY}
        reply["running_seconds"] = None
        if order.exists():
            reply |= _SPOILED.get(order.read_text(), {})
            order.unlink()
            os.kill(os.getpid(), signal.SIGSTOP)
    return reply


if __name__ == "__main__":
    serve(__name__, *map(int, sys.argv[-2:]))
