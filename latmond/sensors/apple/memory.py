"""A Mac's memory, swap traffic and memory pressure."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import psutil

from latmond.model.readings import Quantity, Reading, Sample
from latmond.sensors.apple.system import SystemReader
from latmond.sensors.helper import Link
from latmond.sensors.host.memory import MemorySizes, memory_sample, valid_size
from latmond.sensors.values import readings_of

_PRESSURE_LEVELS = {1: 0, 2: 1, 4: 2}
_PAGING = {
    Quantity.SWAP_IN: "swapins",
    Quantity.SWAP_OUT: "swapouts",
    Quantity.PAGED_IN: "pageins",
    Quantity.DECOMPRESSED: "decompressions",
}
_PROTECTED_SHARE = 10 / 27 * 0.34
"""macOS keeps 10/27 of the pages that are neither wired nor compressed as file cache, and compresses others
instead. Pressure turns critical when those pages are down to 34% of all that are not wired (vm_pageout.c)."""
NO_MEMORY = MemorySizes(None, None, None, None)


def available_bytes(pages: Mapping[str, int] | None) -> int | None:
    """What can be had without compressing or swapping. Inactive pages may need either."""
    if not pages:
        return None
    # Speculative pages are counted both as free and as file-backed.
    count = pages["free"] - pages["speculative"] + pages["file_backed"] + pages["purgeable"]
    return valid_size(count * pages["page_bytes"])


def protected_bytes(total: int | None, pages: Mapping[str, int] | None) -> int:
    """The file cache that is still there, and so still counts as available, when memory has run out."""
    wired = pages["wired"] * pages["page_bytes"] if pages else 0
    return round(_PROTECTED_SHARE * max((total or 0) - wired, 0))


def psutil_memory() -> MemorySizes:
    """On macOS 27, either of these can begin to raise RuntimeError."""
    memory = NO_MEMORY
    with suppress(OSError, RuntimeError):
        ram = psutil.virtual_memory()
        memory = memory._replace(total=ram.total, available=ram.available)
    with suppress(OSError, RuntimeError):
        swap = psutil.swap_memory()
        memory = memory._replace(swap_total=swap.total, swap_used=swap.used)
    return memory


class AppleMemorySensor(SystemReader):
    name = "memory"

    def __init__(self, system: Link, fallback: Callable[[], MemorySizes]) -> None:
        super().__init__(system)
        self._fallback = fallback

    def read(self, now: float) -> Sample:
        size, swap = self.optional("memory_size") or None, self.optional("swap") or {}
        pages = self.optional("pages")
        own = MemorySizes(size, available_bytes(pages), swap.get("total"), swap.get("used"))
        spare = self._fallback() if None in own else own
        total, available, swap_total, swap_used = (
            valid_size(second if first is None else first) for first, second in zip(own, spare, strict=True)
        )
        sample = memory_sample(
            MemorySizes(total, valid_size(available, total), swap_total, valid_size(swap_used, swap_total)),
            protected_bytes(total, pages),
        )
        if not sample.readings:
            raise OSError("neither libSystem nor psutil tells the size of memory")
        # psutil counts inactive pages as available. The step between the two must not look like growth.
        source = frozenset({"psutil" if own.available is None else "libSystem"})
        return Sample(sample.readings, tuple(replace(use, owners=source) for use in sample.uses))


class AppleSwapSensor(SystemReader):
    """psutil's `sin` and `sout` would count all paging, mapped files included."""

    name = "swap"

    def read(self, now: float) -> Sample:
        pages = self.require("pages")
        counts = {quantity: pages[key] for quantity, key in _PAGING.items() if key in pages}
        return Sample(
            readings_of({quantity: count * pages["page_bytes"] for quantity, count in counts.items()})
        )


class MemoryPressureSensor(SystemReader):
    name = "memory_pressure"

    def read(self, now: float) -> Sample:
        if (level := self.require("memory_pressure")) not in _PRESSURE_LEVELS:
            raise ValueError(f"unknown memory pressure level {level}")
        return Sample((Reading(Quantity.MEMORY_PRESSURE_LEVEL, _PRESSURE_LEVELS[level]),))
