"""Runs `latmond run FLAGS...` on a temporary folder until its input ends, and then removes the folder.

It is a process of its own so that this also happens when the demo is killed. The log goes to its output.
"""

import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_STOP_SECONDS = 5


def main(flags: list[str]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="latmond-demo-") as folder:
        settings = Path(folder, "latmond.toml")
        settings.touch()
        own = ["--config", str(settings), "--state-dir", str(Path(folder, "state")), "--llm.discover", "off"]
        command = [sys.executable, "-P", "-m", "latmond", "run", *own, *flags]
        daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=sys.stdout)
        try:
            while daemon.poll() is None and not select.select([0], [], [], 0.2)[0]:
                pass
        finally:
            daemon.terminate()
            try:
                daemon.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                daemon.kill()
                daemon.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
