"""How early a real process that fills its cgroup is named, at default settings."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, daemon, ticks
from latmond.core.units import MIB
from tests.support import grower
from tests.support.cgroups import cgroup
from tests.support.daemon import Daemon

_LIMIT_MIB, _PYTHON_MIB = 512, 4
_REACHED_AT, _STOPS_AT = 30, 24


def _warnings(
    running: Daemon, size_mib: float, seconds: float, watched: float, *words: str
) -> dict[float, float]:
    """The time left that was told, by the seconds since the process started."""
    told = {}
    with (
        cgroup(memory=_LIMIT_MIB * MIB) as inside,
        subprocess.Popen(
            [*inside, *grower.COMMAND, str(round(size_mib)), str(seconds), *words], stdin=subprocess.PIPE
        ),
    ):
        for elapsed in ticks(0.25, watched):
            for leak in running.status()["leaks"]:
                if leak["subject"] == "grower.py" and leak["leaking"]:
                    told[elapsed] = leak["exhaustion_seconds"]
    return told


def collapse(folder: Path) -> Iterator[Result]:
    with daemon(folder) as running:
        running.until(lambda metrics: metrics.all("sensor_up"))
        size = (_LIMIT_MIB - _PYTHON_MIB) * _STOPS_AT / _REACHED_AT
        if told := _warnings(running, size, _STOPS_AT, _STOPS_AT + 10):
            ahead, after = _REACHED_AT - min(told), max(told) - _STOPS_AT
            found = f"{ahead:.1f} s ahead, with {told[min(told)]:.1f} s told"
            yield Result("Warning of a limit 30 s away", found, ahead >= 10)
            yield Result("Its end, after the growth ended", f"{after:.1f} s", after <= 5)
        else:
            yield Result("Warning of a limit 30 s away", "none", met=False)
        burst = _warnings(running, 0.7 * _LIMIT_MIB, 4, 20)
        yield Result("Warning of 70% of the limit taken in 4 s", "one" if burst else "none", not burst)
        with (model := folder / "model.gguf").open("wb") as file:
            file.truncate(round(size) * MIB)
        load = _warnings(running, size, _STOPS_AT, _STOPS_AT + 2, str(model))
        yield Result("Warning of loading a model that fits", "one" if load else "none", not load)
