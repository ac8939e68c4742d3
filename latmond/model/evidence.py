"""Why latmond concluded something, as data. `str` is the one place that puts it into words."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from latmond.core.units import format_duration, format_size


class Fact(Enum):
    """The kinds of evidence, each with its wording. `size` and `time` are the numbers with a unit."""

    TEXT = "{subject}"  # What a worker or a server said, or why a canary is paused.
    LEARNING = "{value:.0f} of {other:.0f} probes"
    SILENT = "no result for {time}"

    SLOWER = "{value:.1f}x slower than its baseline over {window} probes"
    STALLS = "{value:.0f} of the last {window} probes stalled"
    VARIES = "latency varies {value:.1f}-fold, against {other:.1f}-fold normally"
    PEAKED = "latency reached {value:.1f}x its baseline in the last {window} probes"
    ROSE = "rose by {value:.0%} over the last {window} probes"
    DRIFTED = "crept up by {value:.0%} since its baseline was learned"
    MISSED_OBJECTIVE = "{other:.0f} of the last {window} probes missed the objective of {time}"
    DEVIATES = "the deviation is {value:.0%} of the mean, over the last {window} probes"
    ROSE_OVER_MEAN = "rose by {value:.0%} of the mean over the last {window} probes"
    SPIKE = "one of the last {window} probes took {value:.1f}x their mean"
    GREW = "grew by {size} in {time}"

    WAITING = "tasks wait for {subject} {value:.0%} of the time {span}"
    QUOTA = "a CPU quota holds back {subject} {value:.0%} of the time {span}"
    SWAPPING = "{size} a second comes back from swap"
    MEMORY_CRITICAL = "memory pressure is critical"
    HEAT_LIMIT = "{device} is at its {subject} limit"
    POWER_LIMIT = "{device} is at its power ({subject}) limit"
    LOW_CLOCK = "{device} is busy, but its clock is at {value:.0f} MHz where it can reach {other:.0f} MHz"
    PAGING = "{size} a second is read back from disk or from compressed memory"
    DESKTOP = "the desktop is drawing on {device}"
    CPU_BUSY = "the CPU is {value:.0%} busy"
    QUEUED = "the added time is spent waiting for {device}"
    DECODE_ALONE = "decode takes {value:.1f}x its usual time, and prefill {other:.1f}x"
    DEVICE_RESET = "the driver stopped a job on {device} that hung or ran too long"
    CANARY_FAILED = "{subject} failed lately ({detail})"
    OTHER_REQUESTS = "{subject} had other requests"
    REMOTE = "it runs on another machine"
    UNEXPLAINED = "no sensor explains it"

    GPU_IDLE = "its model is on the GPU, but the GPU is idle while {value:.0f} CPU cores work"
    PARTLY_ON_GPU = "{value:.0%} of {subject} is on the GPU, and {other:.0f} CPU cores do the rest"
    LOAD_STANDS = "its model is still loading, and its memory has not grown for {time}"
    REQUEST_STANDS = "it has a request in hand, and has done no work for {time}"
    NO_PROGRESS = "its requests have made no progress for {time}"
    PROBES_REPEAT = "its last {value:.0f} replies to a probe were one token over and over"

    USES_CPU = "{subject} uses {value:.1f} CPU cores"
    UNTRACKED_CPU = "system processes or short-lived ones use {value:.1f} CPU cores"
    USES_DEVICE = "{subject} runs on {device} {value:.0%} of the time"
    GAUGE = "{device} reads {value:.0%} busy"
    HAS_OPEN = "{subject} has {device} open"
    AT_WORK = "{subject} is at work"
    UNTIMED = "{subject} is in use, and records no GPU time by process"
    UNREADABLE = "the GPU use of {value:.0f} processes cannot be read"
    NO_PROCESS_TIMES = "{device} gives no time by process"

    REREAD = "the last {window} turns each read the whole {other:,.0f}-token prompt again, {time} each"
    RELOADED = "the model was loaded {window} times in {time}{detail}"
    REQUESTS_WAIT = "{other:.0f} of the last {window} requests waited {time} behind others"
    REQUESTS_FAILED = "the last {window} requests {detail}"
    SLOWER_AT_DEPTH = (
        "{window} requests {subject} {value:.1f}x slower than usual at a depth of {other:,.0f} tokens"
    )
    SOFTWARE_CHANGED = "it came with the change from {subject} to {detail}"


class Evidence(NamedTuple):
    fact: Fact
    value: float = 0
    other: float = 0
    window: int = 1
    """How many probes or samples it covers."""
    subject: str = ""
    device: str = ""
    detail: str = ""
    also: "Evidence | None" = None

    @property
    def topic(self) -> tuple[Fact, str, str]:
        """Two with one topic say the same thing, if over different windows."""
        return self.fact, self.subject, self.device

    def __str__(self) -> str:
        seconds = self.other if self.fact is Fact.GREW else self.value
        words = self.fact.value.format(
            **self._asdict(),
            size=format_size(self.value),
            time=format_duration(seconds),
            span="in one sample" if self.window == 1 else "over recent samples",
        )
        return f"{words}, and {self.also}" if self.also else words


def text(said: str) -> Evidence:
    return Evidence(Fact.TEXT, subject=said)


def in_words(evidence: Iterable[Evidence]) -> str:
    """Of several on one topic, the last is given."""
    return "; ".join(map(str, {each.topic: each for each in evidence}.values()))
