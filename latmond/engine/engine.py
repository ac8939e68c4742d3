"""Turns samples and probes into snapshots. It does no I/O, and takes its time from the clock it is given."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from latmond.core.text import describe
from latmond.daemon.clock import Clock
from latmond.detect.latency.detector import GAP_INTERVALS
from latmond.engine.baselines import BaselineRegistry
from latmond.engine.budget import effective_intervals, memory_shortage, worker_bytes
from latmond.engine.canary import CanaryMonitor
from latmond.engine.causes import Causes
from latmond.engine.environment import EnvironmentTracker
from latmond.engine.leaks import LeakTracker
from latmond.engine.llm_servers import LlmMonitors
from latmond.engine.summary import host_summary
from latmond.model.llm import LlmTarget
from latmond.model.probes import Canary, Failure, Probe
from latmond.model.readings import Quantity, Sample, UnavailableError, Values, value_of
from latmond.model.records import BaselineCommand, BaselineRecord, LeakRecord, Pause
from latmond.model.snapshot import CanaryView, DaemonView, SensorView, Snapshot, WorkerView
from latmond.settings.model import Settings


class Engine:
    def __init__(self, clock: Clock, system: str = "") -> None:
        self.paused: str | None = None
        """Why canaries must not run now."""
        self.baselines = BaselineRegistry()
        self._clock = clock
        self._pause: Pause | None = None
        self._shortage: str | None = None
        self._settings = Settings.model_construct()
        self._plan: Mapping[Canary, float] = {}
        self._monitors: dict[Canary, CanaryMonitor] = {}
        self._worker_starts: dict[tuple[str, str], int] = {}
        self._worker_memory: dict[tuple[str, str], Mapping[str, float]] = {}
        self._sensors: dict[str, SensorView] = {}
        self._samples: dict[str, tuple[float, Sample]] = {}
        self._merged: tuple[list[Sample], Values] = [], {}
        self._leaks: dict[str, LeakTracker] = {}
        self._causes = Causes()
        self.llms = LlmMonitors(clock, self._causes, lambda canary: self._monitors[canary], self._values)
        self._environment = EnvironmentTracker(system)
        self._daemon = DaemonView(clock.wall(), clock.wall())

    def configure(
        self,
        settings: Settings,
        plan: Mapping[Canary, float],
        sensors: Collection[str],
        llms: Collection[LlmTarget] = (),
    ) -> None:
        """Canaries that stay keep their baselines."""
        self._settings, self._plan = settings, plan
        self._monitors = {
            canary: self._monitors.get(canary)
            or CanaryMonitor(canary, self._clock, self.baselines, self._environment.of)
            for canary in (*plan, *(canary for target in llms for canary in target.canaries))
        }
        self.llms.configure(llms, settings.processes.workloads)
        for canary, monitor in self._monitors.items():
            monitor.canary, monitor.options = canary, settings.detect.options(canary.name, canary.device)
        for by_sensor in (self._sensors, self._samples, self._leaks):
            for name in by_sensor.keys() - set(sensors):
                del by_sensor[name]
        self._share_budget()
        self._daemon = replace(self._daemon, reloaded_timestamp=self._clock.wall(), reload_error=None)

    def reload_failed(self, error: str) -> None:
        self._daemon = replace(self._daemon, reload_error=error)

    def restore(self, baselines: Iterable[BaselineRecord], leaks: Collection[LeakRecord]) -> None:
        self.baselines.load(baselines)
        for monitor in self._monitors.values():
            monitor.take_baseline()
        for sensor in {record.sensor for record in leaks} - self._leaks.keys():
            self._leaks[sensor] = LeakTracker(record for record in leaks if record.sensor == sensor)

    def leak_records(self) -> list[LeakRecord]:
        return [record for sensor, server in self._leaks.items() for record in server.records(sensor)]

    def apply_command(self, command: BaselineCommand) -> None:
        self.baselines.apply_command(command)
        for monitor in self._monitors.values():
            if command.action == "reset" and monitor.conditions and command.covers(monitor.conditions):
                monitor.take_baseline()

    def interval_of(self, canary: Canary) -> float:
        return self._monitors[canary].interval

    @property
    def gaps(self) -> int:
        return self._daemon.gaps

    def gap(self) -> None:
        """A suspend or a clock step: no incident, but short windows must not span it."""
        self._daemon = replace(self._daemon, gaps=self._daemon.gaps + 1)
        self.llms.gap()
        for monitor in self._monitors.values():
            monitor.gap()

    def may_probe(self, canary: Canary) -> bool:
        """Whether a probe that is due may run."""
        if self.paused or canary not in self._monitors:
            return False
        guarded = canary.device.startswith("npu") and not canary.wake
        if guarded and value_of(self._values(), Quantity.DEVICE_AWAKE, canary.device) == 0:
            self._monitors[canary].pause(f"{canary.device} is asleep, and `wake` is not set")
            return False
        if why := self._left_to_sleep(canary):
            self._monitors[canary].pause(why)
            return False
        return True

    def _left_to_sleep(self, canary: Canary) -> str | None:
        """Even while the card is awake, since each probe restarts its idle timer."""
        if canary.optional and value_of(self._values(), Quantity.DEVICE_MAY_SLEEP, canary.device):
            return "the card sleeps when it is idle, and probes would keep it awake"
        return None

    def on_probe(self, canary: Canary, outcome: Probe | Failure, began: float, worker_starts: int) -> None:
        if self.paused or not (monitor := self._monitors.get(canary)):
            return
        worker = canary.backend, canary.device
        self._worker_starts[worker] = worker_starts
        self._worker_memory[worker] = outcome.runtime_memory if isinstance(outcome, Probe) else {}
        causes = self._causes
        monitor.observe(outcome, began, disturbed=causes.disturbs(monitor.device), busy=causes.expected_work)
        causes.on_probe(monitor, outcome)
        self._share_budget()

    def _share_budget(self) -> None:
        options = self._settings.canary
        factor = options.battery_factor if self._environment.on_battery else 1
        self.llms.share_budget(options.duty, factor)
        monitors = {self._monitors[canary]: interval for canary, interval in self._plan.items()}
        for device in {monitor.device for monitor in monitors}:
            wanted = {t: (interval, t.cost) for t, interval in monitors.items() if t.device == device}
            for monitor, interval in effective_intervals(wanted, options.duty).items():
                monitor.interval = factor * interval

    def on_sensor(self, name: str, outcome: Sample | Exception, taken: float) -> None:
        known = self._sensors.get(name)
        if isinstance(outcome, Exception):
            self._samples.pop(name, None)
            if isinstance(outcome, UnavailableError) and not (known and known.last_success_timestamp):
                self._sensors.pop(name, None)  # It is a fault only if it was there before.
                return
            known = known or SensorView(name)
            self._sensors[name] = replace(
                known, error=describe(outcome), failures=known.failures + 1, duration_seconds=taken
            )
            return
        now = self._clock.monotonic()
        self._sensors[name] = SensorView(
            name, None, known.failures if known else 0, taken, self._clock.wall()
        )
        self._samples[name] = now, outcome
        if outcome.uses or name in self._leaks:
            self._leaks.setdefault(name, LeakTracker()).observe(outcome.uses, now, self._values())

    def on_sampled(self) -> None:
        """Every sensor has had its turn."""
        values = self._values()
        monitors = list(self._monitors.values())
        now, workloads = self._clock.monotonic(), self._settings.processes.workloads
        self._causes.on_sampled(values, now, workloads, monitors, self.llms.take_probed())
        self._environment.observe(values)
        for monitor in monitors:
            monitor.follow_environment()
        self._share_budget()
        # Counting the workers that would have to start keeps a pause from ending by its own effect.
        starting = self._workers() if self.paused or not self._worker_starts else ()
        needed = sum(worker_bytes(*worker) for worker in starting)
        self._shortage = memory_shortage(values, self._settings.canary.min_available, needed)
        self.on_pause(self._pause)

    def on_pause(self, pause: Pause | None) -> None:
        self._pause = pause
        self.paused = pause.reason if pause and self._clock.wall() < pause.until else self._shortage
        self.llms.paused = bool(self.paused)
        if self.paused:
            self._worker_memory.clear()
            for monitor in self._monitors.values():
                monitor.pause()

    def _workers(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys((c.backend, c.device) for c in self._plan if not self._monitors[c].absent))

    def _current(self) -> dict[str, Sample]:
        options = self._settings.sample
        oldest = self._clock.monotonic() - GAP_INTERVALS * options.interval - options.timeout
        return {name: sample for name, (at, sample) in self._samples.items() if at >= oldest}

    def _values(self) -> Values:
        samples = [sample for _, sample in sorted(self._current().items())]
        if samples != self._merged[0]:
            values: dict[Quantity, dict[tuple[str, ...], float]] = {}
            for quantity, value, labels in (reading for sample in samples for reading in sample.readings):
                if math.isfinite(value):
                    values.setdefault(quantity, {})[labels] = value
            self._merged = samples, values
        return self._merged[1]

    def canaries(self) -> tuple[CanaryView, ...]:
        pressure, options = self._causes.pressure.evidence(), self._settings.canary
        # A probe may have to wait for all the others, and for those that load their model each time.
        longest_wait = sum(options.timeout + (0 if c.resident else options.load_timeout) for c in self._plan)
        longest_wait += self.llms.longest_wait
        monitors = [monitor for monitor in self._monitors.values() if not monitor.absent]
        views = (
            monitor.view(pressure if monitor.device == "cpu" else (), self.paused, longest_wait)
            for monitor in monitors
        )
        return tuple(
            self._causes.explain(view, monitor, monitors)
            for view, monitor in zip(views, monitors, strict=True)
        )

    def snapshot(self) -> Snapshot:
        current, values, canaries = self._current(), self._values(), self.canaries()
        leaks = tuple(
            view for name, server in self._leaks.items() if name in current for view in server.views()
        )
        return Snapshot(
            timestamp=self._clock.wall(),
            summary=host_summary(
                canaries, self._causes.pressure.evidence(), self._causes.of_pressure(), leaks, values
            ),
            canaries=canaries,
            left_out={
                canary: why
                for canary, monitor in self._monitors.items()
                if monitor.absent and (why := self._left_to_sleep(canary) or monitor.error)
            },
            workers=tuple(
                WorkerView(*key, self._worker_starts.get(key, 0), self._worker_memory.get(key, {}))
                for key in self._workers()
            ),
            leaks=leaks,
            sensors=tuple(
                view if view.error or name in current else replace(view, error="its last sample is too old")
                for name, view in sorted(self._sensors.items())
            ),
            values=values,
            daemon=self._daemon,
            pressure=self._causes.of_pressure(),
            llms=self.llms.views(),
        )
