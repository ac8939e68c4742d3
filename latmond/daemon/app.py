"""Wires sensors, canaries, the engine and HTTP together on one loop."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable

import structlog

from latmond import __version__
from latmond.canaries.pool import Pool
from latmond.core.errors import InputError
from latmond.core.text import MESSAGE_LIMIT, clean
from latmond.daemon.checkpoint import Checkpointer
from latmond.daemon.clock import TICK_SECONDS, Clock, GapDetector
from latmond.daemon.llm_poll import poll
from latmond.daemon.logs import configure_logging
from latmond.daemon.sampler import Sampler
from latmond.daemon.schedule import Job, Schedule
from latmond.daemon.systemd import SdNotify
from latmond.engine.engine import Engine
from latmond.engine.events import changes
from latmond.export.http.routes import Routes
from latmond.export.http.server import Listener, ListenError
from latmond.export.http.web_config import load_web_config
from latmond.llm.discovery import ServerCommand
from latmond.llm.server import LlmServer
from latmond.model.llm import LlmTarget
from latmond.model.probes import Canary
from latmond.model.snapshot import CanaryView, Snapshot
from latmond.model.verdicts import State
from latmond.sensors.host.system import boot_id, system_version
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors
from latmond.settings.load import Loaded
from latmond.settings.plan import plan_canaries, plan_llms, sensor_options
from latmond.store.writer import StoreThread, StoreUpdate, StoreWriter

STORE_TIMEOUT_SECONDS = 1.5

log = structlog.stdlib.get_logger()


def _states(canaries: Iterable[CanaryView]) -> list[State]:
    return [view.state for view in canaries]


class Daemon:
    def __init__(self, load: Callable[[], Loaded], clock: Clock) -> None:
        """Raises InputError if the settings are wrong, or another daemon has the state directory."""
        self._load, self._clock, self._first = load, clock, load()
        self._settings = self._first.settings
        self._engine = Engine(clock, system_version())
        boot = boot_id(self._settings.path.procfs)
        self._writer = StoreWriter(self._settings.state_dir, boot, clock.monotonic)
        self._checkpointer = Checkpointer(self._engine, self._writer, boot, clock)
        self._store_heard = asyncio.Event()
        self._resting = False
        self._notifier = SdNotify()
        self._progressed = clock.monotonic()
        self._snapshot = self._engine.snapshot()
        self._published = clock.monotonic()
        self._sampled = asyncio.Event()
        self._watch = GapDetector(clock)
        self._pool = Pool(clock.monotonic)
        self._sampler = Sampler(self._engine.on_sensor, clock.monotonic)
        self._sensor_options: SensorOptions | None = None
        self._routes = Routes(self._current, self._sampled.is_set)
        self._listener = Listener(self._routes)
        self._servers: dict[LlmTarget, LlmServer] = {}
        self._schedule = Schedule()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, reload: asyncio.Event) -> None:
        """Until cancelled. Raises InputError if the first settings are wrong."""
        await self._configure(self._first)
        log.info("started", version=__version__, url=self._listener.url, config=self._file)
        self._store = StoreThread(
            self._writer, functools.partial(self._hand_over, asyncio.get_running_loop())
        )
        try:
            self._tick()
            while True:
                await reload.wait()
                reload.clear()
                await self._reload()
        finally:
            self._notifier.send("STOPPING=1")
            self._schedule.stop()
            self._listener.close()
            self._checkpointer.close()
            self._store.stop(STORE_TIMEOUT_SECONDS)
            await self._pool.keep_only(())

    def _hand_over(self, loop: asyncio.AbstractEventLoop, update: StoreUpdate) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._on_update, update)

    def _on_update(self, update: StoreUpdate) -> None:
        self._checkpointer.on_update(update)
        self._store_heard.set()
        if self._sampled.is_set():
            self._publish()

    async def _configure(self, loaded: Loaded) -> None:
        """Everything that can be refused comes before anything is changed."""
        settings, plan, llms = loaded.settings, plan_canaries(loaded), plan_llms(loaded)
        if settings.state_dir != self._settings.state_dir:
            raise loaded.error("state_dir", "changing it takes a restart")
        web_config = load_web_config(settings.web.config_file)
        if loaded is self._first:  # Never unguarded, even for a moment.
            self._listener.secure(web_config)
        try:
            await self._listener.listen(settings.web.listen_address)
        except ListenError as error:
            raise loaded.error("web.listen_address", str(error)) from error
        self._listener.secure(web_config)
        self._settings, self._file = settings, loaded.file and str(loaded.file)
        configure_logging(settings.log)
        if (options := sensor_options(settings)) != self._sensor_options:
            self._sensor_options, self._sensors = options, build_sensors(options)
            self._sampler.use(self._sensors)
        self._engine.configure(settings, plan, [sensor.name for sensor in self._sensors], llms)
        self._release_workers(*plan)
        jobs: dict[str, Job] = {"sample": (self._sample, lambda: settings.sample.interval)}
        for canary in plan:
            interval = functools.partial(self._engine.interval_of, canary)
            jobs[f"{canary.name} on {canary.device}"] = functools.partial(self._probe, canary), interval
        self._servers = {
            target: self._servers.get(target) or LlmServer(target, ServerCommand(target.url))
            for target in llms
        }
        for target, server in self._servers.items():
            jobs[f"server {target.name}"] = (
                functools.partial(self._poll, server),
                functools.partial(float, target.interval),
            )
        self._schedule.replace(jobs)

    async def _reload(self) -> None:
        try:
            await self._configure(self._load())
        except InputError as error:
            why = clean(str(error), MESSAGE_LIMIT)
            log.error("reload failed; keeping the old settings", why=why)
            self._engine.reload_failed(why)
            self._publish()
        else:
            log.info("reloaded", url=self._listener.url, config=self._file)

    def _release_workers(self, *kept: Canary) -> None:
        """In the background, since it waits for a probe in progress."""
        task = asyncio.create_task(self._pool.keep_only(kept))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _sample(self) -> None:
        if not self._sampled.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._store_heard.wait(), STORE_TIMEOUT_SECONDS)
        options = self._settings.sample
        wait = min(options.timeout, 0.8 * options.interval) if self._sampled.is_set() else options.timeout
        await self._sampler.sample(wait, options.timeout)
        self._engine.on_sampled()
        self._schedule.retime()
        self._publish(sampled=True)
        self._routes.prepare()
        self._progressed = self._clock.monotonic()
        self._listener.follow_files()
        if not self._sampled.is_set():
            self._notifier.send("READY=1")
        self._sampled.set()

    async def _probe(self, canary: Canary) -> None:
        await self._sampled.wait()  # Only then is it known whether there is memory for a worker.
        if not self._engine.may_probe(canary):
            return
        self._check_clock()
        began, gaps, options = self._clock.monotonic(), self._engine.gaps, self._settings.canary
        outcome = await self._pool.probe(canary, options.timeout, options.load_timeout)
        self._check_clock()
        if self._engine.gaps != gaps:
            self._pool.reset_backoff(canary)
            return
        self._engine.on_probe(canary, outcome, began, self._pool.child_of(canary).starts)
        self._schedule.retime()
        # A change of state must not wait for the next sample, which may be far off.
        if _states(self._engine.canaries()) != _states(self._snapshot.canaries):
            self._publish()

    async def _poll(self, server: LlmServer) -> None:
        await self._sampled.wait()
        await poll(server, self._engine.llms, self._pool.turn)
        self._publish()

    def _tick(self) -> None:
        """On the loop's monotonic timer, because a clock step is just what would stall a scheduled job."""
        asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)
        self._check_clock()
        now, options = self._clock.monotonic(), self._settings.sample
        # The scheduler's progress, not the devices': a restart would mend no hung GPU.
        if now - self._progressed < 2 * options.interval + options.timeout + TICK_SECONDS:
            self._notifier.alive(now)

    def _check_clock(self) -> None:
        if why := self._watch.check():
            log.info("gap", why=why)
            self._engine.gap()
            self._schedule.rearm()

    def _publish(self, *, sampled: bool = False) -> None:
        if self._engine.paused and not self._resting:
            self._release_workers()
        elif self._resting and not self._engine.paused:
            self._schedule.rearm()
        self._resting, before = bool(self._engine.paused), self._snapshot
        self._snapshot, writing = self._checkpointer.note(self._engine.snapshot(), sampled=sampled)
        if writing:
            self._store.wake()
        self._published = self._clock.monotonic()
        self._notifier.status(self._snapshot.summary.state)
        for level, event, fields in changes(before, self._snapshot):
            log.log(level, event, **fields)

    def _current(self) -> Snapshot:
        """Should sampling ever stall, old readings must still be withdrawn."""
        if self._clock.monotonic() - self._published > 3 * self._settings.sample.interval:
            self._publish()
        return self._snapshot
