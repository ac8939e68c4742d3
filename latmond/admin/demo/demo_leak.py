"""The demo's leak: `demo_leak.py BYTES SECONDS`. It ends early when its input does."""

import os
import select
import sys
import time

_STEP = 2**17


def main(limit: int, seconds: float) -> None:
    held: list[bytes] = []
    began = time.monotonic()
    while (share := (time.monotonic() - began) / seconds) < 1 and not select.select([0], [], [], 0.02)[0]:
        while (len(held) + 1) * _STEP <= share * limit:
            held.append(os.urandom(_STEP))  # Random, so that a Mac cannot compress it away.


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
