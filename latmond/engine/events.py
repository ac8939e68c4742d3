"""Compares each snapshot with the last. Every event but those of a restart comes from here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from latmond.engine.findings import findings
from latmond.model.events import Change, Event, Finding, Topic
from latmond.model.evidence import text
from latmond.model.readings import HOST, Values, value_of
from latmond.model.readings import Quantity as Q
from latmond.model.records import Heartbeat, Kind, MemoryState
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import State

_LARGEST = 5
_MISSING_SAMPLES = 12  # How long a leak is held to go on while no sample has its subject.
_COUNTED = {Kind.OOM_KILL: "the kernel killed for lack of memory", Kind.GPU_RESET: "the driver reset the GPU"}
_PRESSURE = Topic.PRESSURE, HOST, None

_Key = tuple[Topic | Kind, str, str | None]


def _sizes(values: Values) -> dict[str, float]:
    sizes: dict[str, float] = defaultdict(float)
    for (name, _), size in values.get(Q.PROCESS_MEMORY, {}).items():
        sizes[name] += size
    return sizes


def _memory_state(values: Values) -> MemoryState:
    on_gpus = values.get(Q.DEVICE_MEMORY_USED)
    return MemoryState(
        value_of(values, Q.MEMORY_TOTAL),
        value_of(values, Q.MEMORY_AVAILABLE),
        value_of(values, Q.SWAP_USED),
        sum(on_gpus.values()) if on_gpus else None,
        dict(sorted(_sizes(values).items(), key=lambda item: -item[1])[:_LARGEST]),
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
        if sampled:
            seen = {leak.subject for leak in snapshot.leaks}
            self._missing = {subject: each for subject, each in self._missing.items() if subject not in seen}
            yield from self._counted(snapshot)

    def _end_time(self, key: _Key, finding: Finding, snapshot: Snapshot, sampled: bool) -> float | None:
        """For a finding that the snapshot lacks. None if it goes on, and then it is kept."""
        if key == _PRESSURE and snapshot.pressure and not snapshot.pressure.expected:
            self._findings[key] = finding  # The CPU's canaries have begun to show it.
            return None
        if finding.topic is not Kind.LEAK or any(leak.subject == finding.subject for leak in snapshot.leaks):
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
        """Kills and resets, which show only as a counter that has risen."""
        values = snapshot.values
        counters = {device: count for (device,), count in values.get(Q.DEVICE_RESETS, {}).items()}
        if (kills := value_of(values, Q.OOM_KILLS)) is not None:
            counters[HOST] = kills
        for subject, count in counters.items():
            if (more := count - self.counters.get(subject, count)) > 0:
                kind = Kind.OOM_KILL if subject == HOST else Kind.GPU_RESET
                why = text(_COUNTED[kind] + self._circumstance(kind, subject, _sizes(values)))
                yield Event(
                    snapshot.timestamp, Change.BEGAN, Finding(kind, subject, (why,), size=more), self.memory
                )
        self.counters = {**self.counters, **counters}
        self._from_last_run -= counters.keys()
        if (memory := _memory_state(values)).total_bytes is not None:
            # A machine that is out of memory can hang the sensor of processes.
            self.memory = replace(
                memory, largest_processes=memory.largest_processes or self.memory.largest_processes
            )

    def _circumstance(self, kind: Kind, subject: str, sizes: Mapping[str, float]) -> str:
        if subject in self._from_last_run:
            return " while latmond was not running"
        # Only root may read the kernel's log, which names the victim.
        gone = [
            name
            for name, size in self.memory.largest_processes.items()
            if sizes and sizes.get(name, 0) < size / 2
        ]
        return f", and {gone[0]} lost its memory then" if kind is Kind.OOM_KILL and gone else ""

    def end_all(self, now: float) -> Iterator[Event]:
        """Nothing is known of an incident once the daemon has stopped."""
        ended, self._findings = self._findings.values(), {}
        return (Event(now, Change.STOPPED, finding) for finding in ended if isinstance(finding.topic, Kind))
