"""Compares each snapshot with the last. Every event but those of a restart comes from here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from latmond.engine.findings import findings
from latmond.engine.growth import join_growth
from latmond.engine.kills import KillTracker
from latmond.engine.memory_summary import MemoryReport
from latmond.engine.shortage import ShortageTracker
from latmond.model.events import Change, Event, Finding, Topic
from latmond.model.evidence import text
from latmond.model.memory import Kill, Shortage, held_by_process
from latmond.model.readings import HOST, Values, value_of
from latmond.model.readings import Quantity as Q
from latmond.model.records import Heartbeat, Incident, Kind, MemoryState
from latmond.model.snapshot import LeakView, Snapshot
from latmond.model.verdicts import State

_LARGEST = 5
_MISSING_SAMPLES = 12  # How long a leak is held to go on while no sample has its subject.
_KILL_TOLD_SECONDS = 900.0
_PRESSURE = Topic.PRESSURE, HOST, None

_Key = tuple[Topic | Kind, str, str | None]


def _memory_state(values: Values) -> MemoryState:
    on_gpus = values.get(Q.DEVICE_MEMORY_USED)
    return MemoryState(
        value_of(values, Q.MEMORY_TOTAL),
        value_of(values, Q.MEMORY_AVAILABLE),
        value_of(values, Q.SWAP_USED),
        sum(on_gpus.values()) if on_gpus else None,
        dict(list(held_by_process(values).items())[:_LARGEST]),
    )


class EventSource:
    def __init__(self) -> None:
        self.memory = MemoryState()
        """As last seen."""
        self.counters: Mapping[str, float] = {}
        """The host's OOM kills and each device's resets, as last seen."""
        self._findings: dict[_Key, Finding] = {}
        self._missing: dict[str, tuple[float, int]] = {}
        """For a leak whose subject is out of sight: since when, and for how many samples."""
        self._server_counts: dict[str, tuple[int, int]] = {}
        self._from_last_run: set[str] = set()
        """The counters that this run has yet to read."""
        self._kills, self._shortages = KillTracker(), ShortageTracker()
        self._shortage: Shortage | None = None
        self._values: Values = {}
        self._kill_events: list[Event] = []

    def memory_report(
        self, now: float, leaks: Sequence[LeakView], values: Values, incidents: Sequence[Incident]
    ) -> MemoryReport:
        """For the snapshot that `compare` will get, so that a kill is in the first one that could show it."""
        if values is not self._values:
            self._values, self._shortage = values, self._shortages.observe(now, values)
            self._count_kills(now, values)
        of_last_run = (
            Kill(each.ended, each.evidence, None, each.memory)
            for each in incidents
            if each.kind is Kind.OOM_KILL and each.ended
        )
        kill = self._kills.latest or next(of_last_run, None)
        recent = kill if kill and now - kill.timestamp < _KILL_TOLD_SECONDS else None
        return MemoryReport(*join_growth(leaks, values), self._shortage, recent)

    def _count_kills(self, now: float, values: Values) -> None:
        count = value_of(values, Q.OOM_KILLS)
        rise, unwatched = (0, False) if count is None else self._rise(HOST, count)
        more = self._kills.observe(now, values, rise, self.memory, unwatched=unwatched)
        if more is not None and (kill := self._kills.latest):
            found = Finding(Kind.OOM_KILL, HOST, (text(kill.account),), size=more)
            self._kill_events.append(Event(now, Change.BEGAN, found, kill.before))

    def _rise(self, subject: str, count: float) -> tuple[float, bool]:
        """Of a counter, and whether it was last read by the previous run."""
        rise, unwatched = count - self.counters.get(subject, count), subject in self._from_last_run
        self.counters = {**self.counters, subject: count}
        self._from_last_run.discard(subject)
        return rise, unwatched

    def restore(self, last: Heartbeat | None, boot: str | None) -> Iterator[Event]:
        """Takes over from the previous run, which may not have ended by choice."""
        if not (last and last.boot and boot):
            return
        if last.boot == boot and not self.counters:
            self.counters, self._from_last_run = last.counters, set(last.counters)
            self.memory = self.memory if last.stopped else last.memory
        elif last.boot != boot and not last.stopped:
            why = text("the machine restarted without stopping latmond: a freeze, a crash or a loss of power")
            yield Event(last.timestamp, Change.BEGAN, Finding(Kind.UNCLEAN_REBOOT, HOST, (why,)), last.memory)

    def compare(self, snapshot: Snapshot, *, sampled: bool) -> Iterator[Event]:
        before = self._findings
        self._findings = {(each.topic, each.subject, each.device): each for each in findings(snapshot)}
        for key, finding in before.items():
            if key not in self._findings and (ended := self._end_time(key, finding, snapshot, sampled)):
                yield Event(ended, Change.ENDED, finding)
        for key, finding in self._findings.items():
            if change := self._change(before.get(key), finding):
                yield Event(snapshot.timestamp, change, finding, _memory_state(snapshot.values))
        yield from self._of_servers(snapshot)
        kills, self._kill_events = self._kill_events, []
        yield from kills
        left = value_of(snapshot.values, Q.MEMORY_AVAILABLE)
        if sampled:
            seen = {leak.holder for leak in snapshot.leaks}
            self._missing = {subject: each for subject, each in self._missing.items() if subject not in seen}
            yield from self._counted(snapshot)
        elif left is not None and left < (self.memory.available_bytes or 0):
            # Between samples only a fall is kept, since a rise may be from a kill that is not yet counted.
            self.memory = replace(self.memory, available_bytes=left)

    def _end_time(self, key: _Key, finding: Finding, snapshot: Snapshot, sampled: bool) -> float | None:
        """For a finding that the snapshot lacks. None if it goes on, and then it is kept."""
        if key == _PRESSURE and snapshot.pressure and not snapshot.pressure.expected:
            self._findings[key] = finding  # The CPU's canaries have begun to show it.
            return None
        if finding.topic is not Kind.LEAK or any(leak.holder == finding.subject for leak in snapshot.leaks):
            return snapshot.timestamp
        since, samples = self._missing.pop(finding.subject, (snapshot.timestamp, 0))
        if samples + sampled > _MISSING_SAMPLES:
            return since
        self._missing[finding.subject], self._findings[key] = (since, samples + sampled), finding
        return None

    def _change(self, before: Finding | None, finding: Finding) -> Change | None:
        if finding.topic is Topic.CANARY_STATE:
            return Change.BEGAN if finding.state is not (before.state if before else State.LEARNING) else None
        if before:
            return Change.MEASURED if isinstance(finding.topic, Kind) and finding != before else None
        return Change.BEGAN

    def _of_servers(self, snapshot: Snapshot) -> Iterator[Event]:
        for view in snapshot.llms:
            crashes, restarts = self._server_counts.get(view.name, (0, 0))
            self._server_counts[view.name] = view.crashes, view.restarts
            if view.crashes > crashes:
                why = text("the server crashed, or the process in which it runs a model did")
                crash = Finding(Kind.SERVER_CRASH, view.name, (why,), size=view.crashes - crashes)
                yield Event(snapshot.timestamp, Change.BEGAN, crash, self.memory)
            if view.restarts > restarts:
                yield Event(snapshot.timestamp, Change.BEGAN, Finding(Topic.SERVER_RESTART, view.name))

    def _counted(self, snapshot: Snapshot) -> Iterator[Event]:
        """Resets, which show only as a counter that has risen."""
        values = snapshot.values
        for (device,), count in values.get(Q.DEVICE_RESETS, {}).items():
            more, unwatched = self._rise(device, count)
            if more > 0:
                why = text(
                    "the driver reset the GPU" + (" while latmond was not running" if unwatched else "")
                )
                reset = Finding(Kind.GPU_RESET, device, (why,), size=more)
                yield Event(snapshot.timestamp, Change.BEGAN, reset, self.memory)
        if (memory := _memory_state(values)).total_bytes is not None:
            # A machine that is out of memory can hang the sensor of processes.
            self.memory = replace(
                memory, largest_processes=memory.largest_processes or self.memory.largest_processes
            )

    def end_all(self, now: float) -> Iterator[Event]:
        """Nothing is known of an incident once the daemon has stopped."""
        ended, self._findings = self._findings.values(), {}
        return (Event(now, Change.STOPPED, finding) for finding in ended if isinstance(finding.topic, Kind))
