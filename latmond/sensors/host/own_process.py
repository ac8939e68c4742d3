"""What latmond's own process costs, without its workers."""

import time
from functools import cached_property

import psutil

from latmond.model.readings import Quantity, Sample
from latmond.sensors.values import readings_of


class DaemonSensor:
    name = "daemon"

    @cached_property
    def _process(self) -> psutil.Process:
        return psutil.Process()

    def read(self, now: float) -> Sample:
        values = {
            Quantity.DAEMON_CPU: time.process_time(),
            Quantity.DAEMON_MEMORY: self._process.memory_info().rss,
            Quantity.DAEMON_OPEN_FILES: self._process.num_fds(),
            Quantity.DAEMON_THREADS: self._process.num_threads(),
        }
        return Sample(readings_of(values))
