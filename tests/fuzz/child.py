"""Feeds parsers under a cap on time and memory: `python -m tests.fuzz.child FOLDER CASES [TARGET...]`."""

import contextlib
import json
import os
import random
import resource
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from latmond.core.units import GIB
from tests.fuzz.mutation import mutate

_CPU_SECONDS_A_CASE = 2
_ADDRESS_SPACE = GIB
_DIGITS = b"9" * 30_000 + b"!"
"""The first case of each, since a careless pattern for a number takes quadratic time over it."""


class TooSlow(BaseException):
    """Not an Exception, so that no parser takes it for bad input."""


def _too_slow(*_):
    raise TooSlow


def _fuzz(name, target, cases, folder):
    seeds = [seed if isinstance(seed, tuple) else (seed,) for seed in target.seeds]
    for seed in seeds:
        target.parse(*seed)  # Or the mutants would never get past the first check.
    rng, result = random.Random(name), {"accepted": 0, "refused": 0, "escaped": {}}
    for number in range(max(round(cases / target.cost), 10)):
        *place, valid = seeds[number % len(seeds)]
        data = mutate(rng, valid) if number else _DIGITS
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_A_CASE)
        try:
            target.parse(*place, data)
            result["accepted"] += 1
        except target.errors:
            result["refused"] += 1
        except (Exception, TooSlow) as error:  # noqa: BLE001 - the finding
            frames = traceback.extract_tb(error.__traceback__)
            frame = ([each for each in frames if "/latmond/" in each.filename] or frames)[-1]
            where = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            if where not in result["escaped"]:
                (kept := folder / f"{name}-{number}.input").write_bytes(data)
                result["escaped"][where] = f"{str(error)[:100]!a}, from {kept}"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return result


def fuzz(folder, cases, seconds):
    """Runs the child, and checks that only documented errors came out. Returns the counts by target."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.child", folder, str(cases)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=seconds,
    )
    assert done.returncode == 0, done.stderr
    results = dict(map(json.loads, done.stdout.splitlines()))
    escaped = {name: each["escaped"] for name, each in results.items() if each["escaped"]}
    assert not escaped, json.dumps(escaped, indent=1)
    return results


def main(folder, cases, *names):
    from tests.fuzz.targets import TARGETS

    if sys.platform == "linux":  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    signal.signal(signal.SIGPROF, _too_slow)
    for name in names or TARGETS:
        (own := Path(folder, name)).mkdir(parents=True)
        with contextlib.redirect_stdout(sys.stderr):  # Some targets log.
            result = _fuzz(name, TARGETS[name](own), int(cases), Path(folder))
        print(json.dumps([name, result]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
