"""Lets a device that suspends itself when idle do so. Each use, even a read, restarts its idle timer."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from latmond.core.gpus import INTEL, Gpu, list_gpus
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.files import parse_count, read_optional
from latmond.sensors.host.pci import is_awake
from latmond.sensors.options import SensorOptions

T = TypeVar("T")

_USUAL_DELAY_MILLISECONDS = 5000
_MARGIN_SECONDS = 2
_FRESH_SECONDS = 15


def _word(path: Path) -> bytes | None:
    return read_optional(path, bytes.strip)


def may_sleep(folder: Path) -> bool:
    """Whether the kernel suspends this PCI function when it is idle. A lit display prevents that."""
    if is_awake(folder) is False:
        return True
    if _word(folder / "power/control") != b"auto" or _word(folder / "power/runtime_status") != b"active":
        return False
    return not any(
        _word(connector / "status") == b"connected" and _word(connector / "dpms") != b"Off"
        for connector in folder.glob("drm/card*/card*-*")
    )


class SpacedReads(Generic[T]):
    """Leaves a device that may sleep alone for longer than its idle timer between two reads."""

    def __init__(self) -> None:
        self._then = -math.inf
        self._last: T | None = None

    def read(self, folder: Path, now: float, gauges: Callable[[], T]) -> T | None:
        """The result of `gauges`, which may be a few seconds old. None while the device sleeps."""
        if is_awake(folder) is False:
            self._last = None
            return None
        if not may_sleep(folder) or now - self._then > _idle_seconds(folder) + _MARGIN_SECONDS:
            self._then, self._last = now, gauges()
        return self._last if now - self._then <= _FRESH_SECONDS else None


def _idle_seconds(folder: Path) -> float:
    delay = read_optional(folder / "power/autosuspend_delay_ms", parse_count)
    return (_USUAL_DELAY_MILLISECONDS if delay is None else delay) / 1000


def _is_card(gpu: Gpu) -> bool:
    if gpu.vendor == INTEL:
        return not gpu.address.startswith("0000:00:")
    return not gpu.borrows_ram


class CardSleepSensor:
    """Which discrete cards, of any maker, sleep when idle."""

    name = "card_sleep"

    def __init__(self, options: SensorOptions) -> None:
        self._sysfs = options.sysfs
        self._seen = False

    def read(self, now: float) -> Sample:
        cards = [gpu for gpu in list_gpus(self._sysfs) if _is_card(gpu)]
        self._seen |= bool(cards)  # To unplug one is no fault.
        if not self._seen:
            raise UnavailableError(f"no discrete GPU in {self._sysfs}/class/drm")
        return Sample(
            tuple(Reading(Quantity.DEVICE_MAY_SLEEP, may_sleep(card.folder), (card.name,)) for card in cards)
        )
