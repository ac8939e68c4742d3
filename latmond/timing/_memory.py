"""This process's memory, and whether a function leaks it."""

import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Memory:
    """A snapshot, or the difference of two: `after - before`."""

    rss_bytes: int
    mlx_active_bytes: int | None = None
    """This and the next are None unless the process has imported MLX."""
    mlx_cache_bytes: int | None = None
    footprint_bytes: int | None = None
    """Only on a Mac, where RSS misses compressed pages and Metal's buffers."""

    def __sub__(self, earlier: "Memory") -> "Memory":
        if not isinstance(earlier, Memory):
            return NotImplemented
        # MLX held nothing before it was imported.
        pairs = zip(astuple(self)[1:], astuple(earlier)[1:], strict=True)
        others = (None if a is None and b is None else (a or 0) - (b or 0) for a, b in pairs)
        return Memory(self.rss_bytes - earlier.rss_bytes, *others)


@dataclass(frozen=True)
class LeakCheck:
    leaking: bool
    bytes_per_run: float | None
    """Only while leaking: of the process's memory or of MLX's active memory, whichever leaks faster."""
    growth: Memory
    """From after the warm-up to the end."""


def memory() -> Memory:
    """What this process holds now."""
    import psutil

    rss = psutil.Process().memory_info().rss
    footprint = _footprint() if sys.platform == "darwin" else None
    if mx := sys.modules.get("mlx.core"):
        return Memory(rss, mx.get_active_memory(), mx.get_cache_memory(), footprint)
    return Memory(rss, footprint_bytes=footprint)


def _footprint() -> int | None:
    """`ri_phys_footprint` is the tenth of the twelve words of macOS's `rusage_info_v0`."""
    import ctypes

    words = (ctypes.c_uint64 * 12)()
    failed = ctypes.CDLL("/usr/lib/libSystem.B.dylib").proc_pid_rusage(os.getpid(), 0, words)
    return None if failed else int(words[9])


def _held(snapshot: Memory) -> int:
    """MLX keeps freed buffers for reuse, which is no leak."""
    whole = snapshot.rss_bytes if snapshot.footprint_bytes is None else snapshot.footprint_bytes
    return whole - (snapshot.mlx_cache_bytes or 0)


def check_leak(function: Callable[[], object], *, runs: int = 200) -> LeakCheck:
    """Call it once to warm up and then `runs` times, and judge whether memory keeps growing."""
    from latmond.detect.leak.floor import BUCKET, WINDOW

    samples = BUCKET * WINDOW
    if not isinstance(runs, int) or runs < samples:
        raise ValueError(f"runs must be a whole number, and a leak check needs {samples} or more: {runs!r}")
    _warm_up(function)
    gc.collect()
    before, done = memory(), 0
    ends = [runs * (index + 1) // samples for index in range(samples)]
    snapshots = []
    for index, end in enumerate(ends, 1):
        for _ in range(end - done):
            function()
        done = end
        if index % BUCKET == 0:  # The detector takes each bucket's least, so garbage is then no growth.
            gc.collect()
        snapshots.append(memory())
    pools = [_held(each) for each in snapshots], [each.mlx_active_bytes or 0 for each in snapshots]
    rates = [rate for used in pools if (rate := _leak_rate(ends, used))]
    return LeakCheck(bool(rates), max(rates, default=None), snapshots[-1] - before)


def _warm_up(function: Callable[[], object]) -> None:
    result = function()
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("check_leak cannot await; pass `lambda: asyncio.run(function())`")
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("calling a generator runs none of it; pass a function that consumes it")


def _leak_rate(runs: Sequence[int], used: Sequence[int]) -> float | None:
    from latmond.detect.leak.detector import LeakDetector

    # The detector wants growth in proportion to the size, so a loaded model would hide a leak.
    detector, least = LeakDetector(), min(used)
    for run, value in zip(runs, used, strict=True):
        detector.observe(run, value - least)
    return detector.verdict.growth_bytes_per_second if detector.verdict.leaking else None
