"""Draws docs/img/*.png: synthetic series, and what the real detectors make of them. Needs matplotlib."""

import math
import random
from collections.abc import Iterable
from io import BytesIO
from itertools import groupby
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from latmond.core.units import GIB
from latmond.detect.latency.detector import LatencyDetector
from latmond.detect.latency.user_rules import LatencyOptions
from latmond.detect.leak.detector import LeakDetector
from latmond.detect.pressure import PressureDetector

FOLDER = Path(__file__).parents[1] / "docs/img"
LEARNED = 400  # calm probes before a latency picture begins
SERIES, ALARM, GUIDE = "#0072b2", "#fbd9c4", "#333333"


def draw(axes: Axes, values: list[float], alarms: list[bool], unit: str) -> None:
    axes.plot(values, color=SERIES, linewidth=0.7)
    start = 0
    for alarm, group in groupby(alarms):
        end = start + len(list(group))
        if alarm:
            axes.axvspan(start, end, color=ALARM, linewidth=0)
        start = end
    axes.set(xlabel="samples", ylabel=unit, xlim=(0, len(values)))
    axes.spines[["top", "right"]].set_visible(False)


def latency(
    axes: Axes, title: str, factors: Iterable[float], learned: int = LEARNED, objective: float | None = None
) -> None:
    rng, detector = random.Random(0), LatencyDetector()
    detector.options = LatencyOptions(objective_seconds=objective and objective / 1000)
    ms = [10 * factor * rng.lognormvariate(0, 0.02) for factor in [*[1.0] * learned, *factors]]
    verdicts = [detector.observe(each / 1000) for each in ms][learned:]
    draw(axes, ms[learned:], [bool(verdict.signals) for verdict in verdicts], "ms")
    axes.plot([1000 * (v.baseline_seconds or math.nan) for v in verdicts], "--", color=GUIDE, linewidth=1)
    if objective:
        axes.axhline(objective, linestyle=":", color=GUIDE)
    signals = sorted({signal.value for verdict in verdicts for signal in verdict.signals})
    axes.set_title(f"{title}\n{', '.join(signals) or 'no alarm'}", fontsize=10)


def memory(axes: Axes, title: str, gib: Iterable[float], limit: float = 128) -> None:
    detector, used = LeakDetector(), list(gib)
    alarms = [detector.observe(5.0 * i, u * GIB, (limit - u) * GIB).leaking for i, u in enumerate(used)]
    draw(axes, used, alarms, "GiB")
    axes.set_title(f"{title}\n{'leak' if any(alarms) else 'no alarm'}", fontsize=10)


def pressure(axes: Axes, title: str, shares: list[float]) -> None:
    detector = PressureDetector()
    alarms = [detector.observe(share).alarm for share in shares]
    draw(axes, shares, alarms, "share of time waiting")
    axes.set_title(f"{title}\n{'pressure' if any(alarms) else 'no alarm'}", fontsize=10)


def ramp(start: float, end: float, count: int) -> list[float]:
    return [start + (end - start) * i / count for i in range(count)]


def teeth(count: int, rise: float = 0.0) -> list[float]:
    return [2 + (i % 90) / 90 + rise * i for i in range(count)]


def save(name: str, *panels: tuple) -> None:
    figure = Figure(figsize=(3.3 * len(panels), 2.4), layout="constrained")
    for axes, (kind, *arguments) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        kind(axes, *arguments)
    png = BytesIO()
    figure.savefig(png, dpi=90)
    Image.open(png).convert("RGB").quantize(64).save(FOLDER / f"{name}.png", optimize=True)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    calm = [1.0] * 40
    save(
        "baseline",
        (latency, "A long incident", calm * 10 + [1.5] * 3000 + calm * 10),
        (latency, "Slow creep", ramp(1, 1.2, 8000), 1200),
        (latency, "A fast spell", calm * 5 + [0.5] * 200 + calm * 5),
    )
    save(
        "level",
        (latency, "1.3x", calm + [1.3] * 60),
        (latency, "1.15x that lasts", calm + [1.15] * 160),
        (latency, "1.15x that passes", calm + [1.15] * 50 + calm * 3),
    )
    save(
        "shape",
        (latency, "Stalls that keep coming", calm + ([6] + [1] * 7) * 20),
        (latency, "Lone stalls", [*calm, 6] * 4 + calm),
        (latency, "Scatter", calm + [0.75, 1, 1.3] * 40),
    )
    save(
        "clearing",
        (latency, "A lull, then recovery", calm + [3] * 30 + [1] * 15 + [3] * 30 + calm * 2),
        (latency, "A ramp", calm + ramp(1, 2, 400)),
        (latency, "An objective of 10.5 ms", calm + [1.08] * 50 + calm * 2, LEARNED, 10.5),
    )
    save(
        "pressure",
        (pressure, "Sustained", [0.05] * 15 + [0.7] * 25 + [0.05] * 20),
        (pressure, "Brief", [0.05] * 15 + [0.9] * 4 + [0.05] * 41),
    )
    save(
        "leaks",
        (memory, "Steady", [2] * 300 + ramp(2, 3, 700)),
        (memory, "In stairs", [2 + 0.1 * (i // 60) for i in range(1000)]),
        (memory, "Under garbage collection", teeth(1500, 0.001)),
    )
    save(
        "no-leaks",
        (memory, "Garbage collection", teeth(1000)),
        (memory, "Loading and swapping models", [u for u in (1, 9, 17, 5, 24) for _ in range(200)]),
        (memory, "Warm-up", [4 - 2 * math.exp(-i / 60) for i in range(1000)]),
    )
    save(
        "runaway",
        (memory, "Heading for a limit of 16 GiB", [4] * 40 + ramp(4, 8, 80), 16),
        (memory, "A cache of 8 GiB that fills", [4] * 300 + ramp(4, 12, 700) + [12] * 700),
        (memory, "Growth that is given back", [2] * 200 + ramp(2, 3, 400) + [2] * 300),
    )


if __name__ == "__main__":
    main()
