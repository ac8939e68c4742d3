"""The GPU's memory limit. It is no fixed share of RAM, so only Metal can tell."""

from latmond.core.backoff import Backoff
from latmond.model.devices import FIRST_GPU
from latmond.model.readings import Quantity, Reading, Sample, UnavailableError
from latmond.sensors.apple.system import SystemReader
from latmond.sensors.files import MAX_MEMORY_BYTES
from latmond.sensors.helper import Link

METAL = "latmond.sensors.apple.metal_child"
POOL = "unified"


class MetalSensor(SystemReader):
    name = "metal"

    def __init__(self, system: Link, metal: Link) -> None:
        super().__init__(system)
        self.limit: int | None = None
        """The ioreg sensor reads this from its own thread."""
        self._metal = metal
        self._override: int | None = None
        self._backoff = Backoff(first=10, limit=1800)
        self._error: Exception = UnavailableError("Metal has not been asked")

    def read(self, now: float) -> Sample:
        if (override := self.optional("wired_limit")) not in (None, self._override):
            self._override, self.limit = override, None
        if self.limit is None:
            if not self._backoff.ready(now):
                raise self._error.with_traceback(None)
            try:
                self.limit = self._ask()
            except (OSError, ValueError, UnavailableError) as error:
                self._backoff.failed(now)
                self._error = error
                raise
            self._backoff.succeeded(now)
        return Sample((Reading(Quantity.DEVICE_MEMORY_LIMIT, self.limit, (FIRST_GPU, POOL)),))

    def _ask(self) -> int:
        try:
            size = self._metal.ask({"read": "limit"})["working_set"]
        finally:
            self._metal.close()  # MLX is large, and would not see a later change.
        if not isinstance(size, int) or not 0 < size <= MAX_MEMORY_BYTES:
            raise ValueError(f"Metal gives a working set of {size}")
        return size
