"""Turns the run of snapshots into incidents, each with a start, an end and a peak."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from latmond.model.readings import HOST, Values, value_of
from latmond.model.readings import Quantity as Q
from latmond.model.records import RECENT_INCIDENTS, Heartbeat, Incident, Kind, MemoryState
from latmond.model.snapshot import Snapshot
from latmond.model.verdicts import Cause, Diagnosis, State, without_shares

_LARGEST = 5
_MISSING_SAMPLES = 12  # How long a leak stays open while no sample has its subject.
_SAME_EVENT_SECONDS = 300.0  # A storm of kills or resets is one incident.
_EVENTS = {Kind.OOM_KILL: "the kernel killed for lack of memory", Kind.GPU_RESET: "the driver reset the GPU"}
_NEED_A_CULPRIT = (Cause.CONTENTION, Cause.MEMORY_BANDWIDTH)


def _sizes(values: Values) -> dict[str, float]:
    sizes: dict[str, float] = defaultdict(float)
    for (name, _), size in values.get(Q.PROCESS_MEMORY, {}).items():
        sizes[name] += size
    return sizes


def memory_state(values: Values) -> MemoryState:
    on_gpus = values.get(Q.DEVICE_MEMORY_USED)
    return MemoryState(
        value_of(values, Q.MEMORY_TOTAL),
        value_of(values, Q.MEMORY_AVAILABLE),
        value_of(values, Q.SWAP_USED),
        sum(on_gpus.values()) if on_gpus else None,
        dict(sorted(_sizes(values).items(), key=lambda item: -item[1])[:_LARGEST]),
    )


def _counters(values: Values) -> dict[str, float]:
    """By subject: the host's OOM kills, and each device's resets."""
    resets = {device: count for (device,), count in values.get(Q.DEVICE_RESETS, {}).items()}
    return resets if (kills := value_of(values, Q.OOM_KILLS)) is None else resets | {HOST: kills}


def _saturation(device: str, now: float, peak: float | None, why: Diagnosis, seen: Iterable[str]) -> Incident:
    evidence = "; ".join({without_shares(phrase): phrase for phrase in (*seen, *why.evidence)}.values())
    return Incident(Kind.SATURATION, device, now, None, peak, why.cause, why.culprit, evidence)


def pressure_alone(snapshot: Snapshot) -> Diagnosis | None:
    """The cause of the host's saturation, where no CPU canary shows it, as when they are paused."""
    shown = any(view.state is State.SATURATED and view.canary.device == "cpu" for view in snapshot.canaries)
    return snapshot.pressure if snapshot.pressure and not (snapshot.pressure.expected or shown) else None


def _ongoing(snapshot: Snapshot) -> Iterator[Incident]:
    """Where two share a kind and a subject, the later counts."""
    now = snapshot.timestamp
    saturated = [view for view in snapshot.canaries if view.state is State.SATURATED]
    if pressure := pressure_alone(snapshot):
        yield _saturation("cpu", now, None, pressure, ())
    for view in sorted(saturated, key=lambda view: view.slowdown_ratio or 0):
        if view.diagnosis:
            yield _saturation(view.canary.device, now, view.slowdown_ratio, view.diagnosis, view.evidence)
    for view in snapshot.canaries:
        name = f"{view.canary.device}/{view.canary.name}"
        if view.state is State.FAILING:
            yield Incident(Kind.CANARY_FAILURE, name, now, evidence="; ".join(view.evidence))
        if view.baseline and (loss := view.baseline.regression):
            yield Incident(Kind.REGRESSION, name, now, peak=view.baseline.upgrade_ratio, evidence=loss)
    for leak in snapshot.leaks:
        if leak.verdict.leaking:
            yield Incident(Kind.LEAK, leak.subject, now, peak=leak.used_bytes, evidence=leak.verdict.evidence)


def _merged(known: Incident, seen: Incident) -> Incident:
    """The account at the peak stands, unless it leaves open what another explains."""

    def rank(incident: Incident) -> tuple[bool, bool, float]:
        complete = incident.culprit is not None or incident.cause not in _NEED_A_CULPRIT
        return incident.cause != Cause.UNKNOWN, complete, incident.peak or 0

    best = max(known, seen, key=rank)
    peak = max(filter(None, (known.peak, seen.peak)), default=None)
    return replace(known, peak=peak, cause=best.cause, culprit=best.culprit, evidence=best.evidence)


class IncidentTracker:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(Kind, 0)
        self.memory = MemoryState()
        self.counters: Mapping[str, float] = {}
        self.urgent = False
        """A change must be written at once. A new peak can wait."""
        self._open: dict[tuple[Kind, str], Incident] = {}
        self._missing: dict[str, tuple[float, int]] = {}
        """For an open leak whose subject is out of sight: since when, and for how many samples."""
        self._unseen: dict[str, Incident] = {}
        """Leaks that ended because their subject stayed out of sight, as when its sensor fails."""
        self._from_last_run: set[str] = set()
        """The counters that this run has yet to read."""
        self._recent: dict[object, Incident] = {}
        self._changed: dict[object, Incident] = {}

    @property
    def recent(self) -> tuple[Incident, ...]:
        return tuple(sorted(self._recent.values(), key=lambda incident: -incident.started))

    def _note(self, incident: Incident, *, urgent: bool = True) -> None:
        self._changed[incident.key] = self._recent[incident.key] = incident
        self.urgent |= urgent
        if len(self._recent) > RECENT_INCIDENTS:
            oldest = min(self._recent.values(), key=lambda each: (each.ended is None, each.started))
            del self._recent[oldest.key]

    def _begin(self, incident: Incident) -> None:
        self.counts[incident.kind] += 1
        self._note(incident)

    def resume(self, past: Iterable[Incident], last: Heartbeat | None, boot: str | None) -> None:
        """Take over from the previous run, which may not have ended by choice."""
        for incident in past:
            self._recent[incident.key] = incident
            if incident.ended is None:
                self._note(replace(incident, ended=max(incident.started, last.timestamp if last else 0)))
        self._recent = {incident.key: incident for incident in self.recent[:RECENT_INCIDENTS]}
        if not (last and last.boot and boot):
            return
        if last.boot == boot:
            if not self.counters:
                self.counters, self._from_last_run = last.counters, set(last.counters)
                self.memory = self.memory if last.stopped else last.memory
        elif not last.stopped:
            evidence = "the machine restarted without stopping latmond: a freeze, a crash or a loss of power"
            when = last.timestamp
            self._begin(
                Incident(Kind.UNCLEAN_REBOOT, HOST, when, when, evidence=evidence, memory=last.memory)
            )

    def observe(self, snapshot: Snapshot, *, sampled: bool = True) -> None:
        memory = memory_state(snapshot.values)
        ongoing = {(each.kind, each.subject): each for each in _ongoing(snapshot)}
        self._follow_leaks(snapshot, sampled)
        for kind, subject in self._open.keys() - ongoing.keys():
            if not (kind is Kind.LEAK and subject in self._missing):
                self._end((kind, subject), snapshot.timestamp)
        for key, seen in ongoing.items():
            if not (known := self._open.get(key)):
                self._open[key] = replace(seen, memory=memory)
                self._begin(self._open[key])
            elif (merged := _merged(known, seen)) != known:
                self._open[key] = merged
                self._note(merged, urgent=(merged.cause, merged.culprit) != (known.cause, known.culprit))
        counters = _counters(snapshot.values)
        for subject, count in counters.items():
            if (more := count - self.counters.get(subject, count)) > 0:
                self._event(subject, more, snapshot.timestamp, _sizes(snapshot.values))
        self.counters = {**self.counters, **counters}
        self._from_last_run -= counters.keys()
        if memory.total_bytes is not None:
            # A machine that is out of memory can hang the sensor of processes.
            largest = memory.largest_processes or self.memory.largest_processes
            self.memory = replace(memory, largest_processes=largest)

    def _follow_leaks(self, snapshot: Snapshot, sampled: bool) -> None:
        """A subject that is leaking as soon as it is back has kept its history, so it is the same leak."""
        leaking = {leak.subject: leak.verdict.leaking for leak in snapshot.leaks}
        for subject, incident in list(self._unseen.items()):
            if subject in leaking or incident.key not in self._recent:
                del self._unseen[subject]
                if leaking.get(subject):
                    self._open[Kind.LEAK, subject] = incident
                    self._note(incident)
        before, self._missing = self._missing, {}
        for (kind, subject), incident in list(self._open.items()):
            if kind is Kind.LEAK and subject not in leaking:
                since, samples = before.get(subject, (snapshot.timestamp, 0))
                if samples < _MISSING_SAMPLES:
                    self._missing[subject] = since, samples + 1 if sampled else samples
                else:
                    self._unseen[subject] = incident
                    self._end((kind, subject), since)

    def _event(self, subject: str, count: float, now: float, sizes: Mapping[str, float]) -> None:
        kind = Kind.OOM_KILL if subject == HOST else Kind.GPU_RESET
        for last in self.recent:
            if (last.kind, last.subject) == (kind, subject) and 0 <= now - (
                last.ended or 0
            ) < _SAME_EVENT_SECONDS:
                self._note(replace(last, ended=now, peak=(last.peak or 0) + count))
                return
        evidence, before = _EVENTS[kind], self.memory.largest_processes
        # Only root may read the kernel's log, which names the victim.
        gone = [name for name, size in before.items() if sizes and sizes.get(name, 0) < size / 2]
        if subject in self._from_last_run:
            evidence += " while latmond was not running"
        elif kind is Kind.OOM_KILL and gone:
            evidence += f", and {gone[0]} lost its memory then"
        self._begin(Incident(kind, subject, now, now, count, evidence=evidence, memory=self.memory))

    def _end(self, key: tuple[Kind, str], now: float) -> None:
        incident = self._open.pop(key)
        self._note(replace(incident, ended=max(now, incident.started)))

    def close(self, now: float) -> None:
        for key in list(self._open):
            self._end(key, now)

    def take_changes(self) -> list[Incident]:
        changed, self._changed, self.urgent = self._changed, {}, False
        return list(changed.values())
