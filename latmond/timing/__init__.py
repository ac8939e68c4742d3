"""Time your own code and watch its memory, with no daemon. docs/timing.md is the manual.

Importing this loads only the standard library. The detectors, psutil and Prometheus load on first use.
"""

from latmond.timing._memory import LeakCheck, Memory, check_leak, memory
from latmond.timing._records import disable, enable, names, reset
from latmond.timing._results import Collector, Statistics, Verdict, statistics, verdict
from latmond.timing._timer import timed

__all__ = [
    "Collector",
    "LeakCheck",
    "Memory",
    "Statistics",
    "Verdict",
    "check_leak",
    "disable",
    "enable",
    "memory",
    "names",
    "reset",
    "statistics",
    "timed",
    "verdict",
]
