"""The demo's CPU load: `demo_hog.py THREADS SECONDS`. It ends early when its input does."""

import hashlib
import os
import select
import sys
import threading


def _spin() -> None:
    block = bytes(2**22)
    while True:
        hashlib.sha256(block)  # It releases the GIL, so one process can fill every core.


def main(threads: int, seconds: float) -> None:
    for _ in range(threads):
        threading.Thread(target=_spin, daemon=True).start()
    select.select([0], [], [], seconds)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
