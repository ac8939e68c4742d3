"""Periodic jobs on APScheduler, safe against a wall clock that steps."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

Job = tuple[Callable[[], Awaitable[None]], Callable[[], float]]
"""What to run, and its interval, which is asked for afresh after each run."""


class Every(BaseTrigger):  # type: ignore[misc]
    """Unlike IntervalTrigger it skips missed times, all of which APScheduler would list after a step."""

    def __init__(self, interval: Callable[[], float]) -> None:
        self._interval = interval
        self._last: datetime | None = None

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        if previous_fire_time is None:
            return now
        self._last = now
        interval = timedelta(seconds=self._interval())
        due = previous_fire_time + interval
        return due if due > now else now + interval

    def sooner(self, due: datetime) -> datetime | None:
        """An earlier time than `due`, if the interval has shrunk since that was set."""
        interval = timedelta(seconds=self._interval())
        return self._last + interval if self._last and due - self._last > 1.5 * interval else None


def _is_news(record: logging.LogRecord) -> bool:
    """APScheduler logs a run that was cancelled by the shutdown as a crash."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


logging.getLogger("apscheduler.executors.default").addFilter(_is_news)


class Schedule:
    def __init__(self) -> None:
        # By default a run that starts a second late is dropped, which is just what saturation causes.
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        self._scheduler.start()

    def replace(self, jobs: Mapping[str, Job]) -> None:
        """Run these from now on, each at once. A run is skipped while the last of its name goes on."""
        self._scheduler.remove_all_jobs()
        for name, job in jobs.items():
            self.add(name, job)

    def add(self, name: str, job: Job) -> None:
        """Run it from now on, at once, in place of any of that name. The others keep their times."""
        self._scheduler.add_job(job[0], Every(job[1]), id=name, name=name, replace_existing=True)

    def remove(self, name: str) -> None:
        self._scheduler.remove_job(name)

    def retime(self) -> None:
        """Bring forward each job whose interval has shrunk."""
        for job in self._scheduler.get_jobs():
            if sooner := job.trigger.sooner(job.next_run_time):
                job.modify(next_run_time=sooner)

    def rearm(self) -> None:
        """Run each job now. Due times are wall-clock, so a step back would stall them for its length."""
        for job in self._scheduler.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))

    def stop(self) -> None:
        """Cancels the runs in progress."""
        self._scheduler.shutdown(wait=False)
