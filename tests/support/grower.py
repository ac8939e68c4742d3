"""A real process that takes memory at a steady pace, stops, and holds it until its input ends.

usage: grower.py MIB SECONDS [IGNORED...]
"""

import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-S", str(Path(__file__))]

if __name__ == "__main__":
    size, seconds, held, began = int(sys.argv[1]), float(sys.argv[2]), [], time.monotonic()
    for count in range(1, size + 1):
        held.append(b"x" * 2**20)
        time.sleep(max(0, began + seconds * count / size - time.monotonic()))
    sys.stdin.read()
