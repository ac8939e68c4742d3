"""How often `latmond compare` calls a target different from itself, and how often it finds a true 20%.

usage: python benchmarks/compare.py [TRIES]

The target multiplies matrices 10 times, and the slower one 12 times. Each try is the real command with its
defaults. The peer is what a plain script does: one process after the other, and a 99% interval over the runs.
Its two saved profiles also go through `compare`.

Exits with 1 if more than 1 try in 20 is a false alarm, or if under 80% of the true differences are found.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, variance
from typing import Any

WORK = """import numpy as np
x = np.random.default_rng(0).random((160, 160), np.float32)
def repeat(times):
    for _ in range(times):
        x @ x
def usual(): repeat(10)
def slower(): repeat(12)
"""


def latmond(folder: str, *arguments: str) -> Any:
    threads = () if arguments[1].endswith(".json") else ("--threads", "1")  # A saved profile takes none.
    command = [sys.executable, "-m", "latmond", *arguments, *threads, "--state-dir", folder, "--json"]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def plain_verdict(first: list[float], other: list[float]) -> str:
    gap = fmean(other) - fmean(first)
    error = math.sqrt(variance(first) / len(first) + variance(other) / len(other))
    return "indistinguishable" if abs(gap) < 2.576 * error else "slower" if gap > 0 else "faster"


def verdicts(folder: str, function: str) -> dict[str, str]:
    samples = []
    for file, name in (("a.json", "usual"), ("b.json", function)):
        report = latmond(folder, "profile", f"work:{name}", "--duration", "1s")
        Path(folder, file).write_text(json.dumps(report))
        samples.append(report["profiles"][0]["samples_seconds"])
    return {
        "compare": latmond(folder, "compare", "work:usual", f"work:{function}")["targets"][1]["verdict"],
        "saved profiles": latmond(folder, "compare", "a.json", "b.json")["targets"][1]["verdict"],
        "plain script": plain_verdict(*samples),
    }


def main() -> int:
    tries = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    alarms, found = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work.py").write_text(WORK)
        for done in range(1, tries + 1):
            for method, verdict in verdicts(folder, "usual").items():
                alarms[method] += verdict != "indistinguishable"
            for method, verdict in verdicts(folder, "slower").items():
                found[method] += verdict == "slower"
            counts = "; ".join(f"{method} {alarms[method]}, {found[method]}" for method in alarms)
            print(f"Of {done}, false alarms and found: {counts}; load {os.getloadavg()[0]:.1f}", flush=True)
    return int(alarms["compare"] > tries / 20 or found["compare"] < 0.8 * tries)


if __name__ == "__main__":
    sys.exit(main())
