"""Finds the cause of each canary's slowness, and of pressure on the host."""

from collections.abc import Collection, Sequence

from latmond.detect.cause.rules import Symptom, diagnose
from latmond.detect.cause.vote import CauseVote
from latmond.engine.canary import CanaryMonitor
from latmond.engine.host_load import HostLoadTracker
from latmond.engine.pressure import PressureTracker
from latmond.model.devices import CPU
from latmond.model.evidence import Evidence, Fact
from latmond.model.probes import Failure, PlannedCanary, Probe, Reason
from latmond.model.readings import Values
from latmond.model.verdicts import Diagnosis

_FAULTS = (Reason.WRONG_OUTPUT, Reason.NON_FINITE, Reason.TIMEOUT)
_HOST = None
"""The key of the vote on the host's pressure, which counts even where no canary runs."""


def _symptom(monitor: CanaryMonitor, monitors: Collection[CanaryMonitor]) -> Symptom:
    prefills = (
        each for each in monitors if (each.device, each.canary.built_in) == (monitor.device, "prefill")
    )
    return Symptom(
        monitor.device,
        decode_ratio=monitor.verdict.slowdown_ratio if monitor.canary.built_in == "decode" else None,
        prefill_ratio=next((each.verdict.slowdown_ratio for each in prefills), None),
        waiting_share=monitor.waiting_share,
        shared_with=monitor.shared_with,
    )


class CauseTracker:
    """Judges each slow probe by the first sample after it, which covers its time. That is one vote."""

    def __init__(self) -> None:
        self.pressure = PressureTracker()
        self.others_work = False
        """Expected work was seen in the last sample, and no probe of ours can have been that."""
        self._load = HostLoadTracker()
        self._votes: dict[PlannedCanary | None, CauseVote] = {}
        self._slow: set[PlannedCanary] = set()

    @property
    def expected_work(self) -> bool:
        host = self._load.host
        return any(load.process in host.expected for load in host.loads())

    def disturbs(self, device: str) -> bool:
        """Whether a probe taken now would spoil even a provisional baseline."""
        host = self._load.host
        return device == CPU and self.pressure.stalling and not host.only_expected(host.loads(CPU))

    def on_probe(self, monitor: CanaryMonitor, outcome: Probe | Failure) -> None:
        if isinstance(outcome, Probe):
            if monitor.verdict.slow:
                self._slow.add(monitor.canary)
        # On the CPU, load alone can make a probe miss its deadline.
        elif outcome.reason in _FAULTS and (monitor.device, outcome.reason) != (CPU, Reason.TIMEOUT):
            failed = Evidence(Fact.CANARY_FAILED, subject=monitor.canary.name, detail=outcome.reason)
            self._load.fault(monitor.device, failed)

    def on_sampled(
        self,
        values: Values,
        now: float,
        expected: Sequence[str],
        monitors: Collection[CanaryMonitor],
        probed: Collection[bool],
    ) -> None:
        """`probed` tells, for each local LLM server that was probed meanwhile, whether it had other work."""
        # The work that our own probe gives a server must not pass for the owner's, and excuse any slowness.
        self._load.observe(values, now, expected, hide_expected=bool(probed) and not any(probed))
        self.others_work = self.expected_work and not probed
        self.pressure.observe(values)
        self._vote(_HOST, Symptom(CPU), slow=self.pressure.high, suspect=self.pressure.suspect)
        for monitor in monitors:
            on_cpu = monitor.device == CPU
            slow = monitor.canary in self._slow or (on_cpu and self.pressure.high)
            suspect = monitor.verdict.suspect or (on_cpu and self.pressure.suspect)
            self._vote(monitor.canary, _symptom(monitor, monitors), slow=slow, suspect=suspect)
        for gone in self._votes.keys() - {_HOST, *(monitor.canary for monitor in monitors)}:
            del self._votes[gone]
        self._slow.clear()

    def _vote(self, key: PlannedCanary | None, symptom: Symptom, *, slow: bool, suspect: bool) -> None:
        if slow:
            self._votes.setdefault(key, CauseVote()).add(diagnose(symptom, self._load.host))
        elif not suspect:
            self._votes.pop(key, None)

    def _diagnosis(self, key: PlannedCanary | None, symptom: Symptom) -> Diagnosis:
        vote = self._votes.get(key)
        return (vote and vote.diagnosis) or diagnose(symptom, self._load.host)

    def of_pressure(self) -> Diagnosis | None:
        return self._diagnosis(_HOST, Symptom(CPU)) if self.pressure.evidence() else None

    def of_canary(self, monitor: CanaryMonitor, monitors: Collection[CanaryMonitor]) -> Diagnosis:
        return self._diagnosis(monitor.canary, _symptom(monitor, monitors))
