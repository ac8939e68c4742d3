"""Gives each saturated canary its cause, and calls it `busy` where that is only expected work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from latmond.detect.cause.rules import Symptom, diagnose
from latmond.detect.cause.vote import CauseVote
from latmond.engine.canary import CanaryMonitor
from latmond.engine.host_load import HostLoadTracker
from latmond.engine.pressure import PressureTracker
from latmond.model.llm import BACKEND
from latmond.model.probes import Canary, Failure, Probe, Reason
from latmond.model.readings import Values
from latmond.model.snapshot import CanaryView
from latmond.model.verdicts import Diagnosis, State

_FAULTS = (Reason.WRONG_OUTPUT, Reason.NON_FINITE, Reason.TIMEOUT)


def _symptom(monitor: CanaryMonitor, monitors: Iterable[CanaryMonitor]) -> Symptom:
    prefills = (t for t in monitors if (t.device, t.canary.model) == (monitor.device, "prefill"))
    return Symptom(
        monitor.device,
        decode_ratio=monitor.verdict.slowdown_ratio if monitor.canary.model == "decode" else None,
        prefill_ratio=next((t.verdict.slowdown_ratio for t in prefills), None),
        waiting_share=monitor.waiting_share,
        shared_with=monitor.shared_with,
    )


class Causes:
    def __init__(self) -> None:
        self.pressure = PressureTracker()
        self._host_load = HostLoadTracker()
        self._votes: dict[Canary | None, CauseVote] = {}
        """Under None is that of the host's pressure, which counts even where no canary runs."""
        self._slow: set[Canary] = set()
        self.devices: set[str] = set()
        """Those that canaries run on, which need not have a sensor."""
        self.others_work = False
        """Expected work was seen in the last sample, and no probe of ours can have been that."""

    @property
    def expected_work(self) -> bool:
        host = self._host_load.host
        return any(load.process in host.expected for load in host.loads())

    def disturbs(self, device: str) -> bool:
        """Whether a probe taken now would spoil even a provisional baseline."""
        host = self._host_load.host
        return device == "cpu" and self.pressure.stalling and not host.only_expected(host.loads("cpu"))

    def on_probe(self, monitor: CanaryMonitor, outcome: Probe | Failure) -> None:
        if isinstance(outcome, Probe):
            if monitor.verdict.slow:
                self._slow.add(monitor.canary)
        # On the CPU, load alone can make a probe miss its deadline.
        elif outcome.reason in _FAULTS and (monitor.device, outcome.reason) != ("cpu", Reason.TIMEOUT):
            self._host_load.fault(monitor.device, f"{monitor.canary.name} failed lately ({outcome.reason})")

    def on_sampled(
        self,
        values: Values,
        now: float,
        expected: Sequence[str],
        monitors: Sequence[CanaryMonitor],
        probed: tuple[bool, bool],
    ) -> None:
        """A slow probe is judged by the first sample after it, which covers its time."""
        ours, shared = probed
        self.devices = {
            monitor.device for monitor in monitors if monitor.conditions and monitor.canary.backend != BACKEND
        }
        # The work that our own probe gives a server must not pass for the owner's, and excuse any slowness.
        self._host_load.observe(values, now, expected, hide_expected=ours and not shared)
        self.others_work = self.expected_work and not ours
        self.pressure.observe(values)
        pressing, pressed = self.pressure.pressing, self.pressure.suspect
        before, self._votes = self._votes, {}
        cases: list[tuple[Canary | None, Symptom, bool, bool]] = [(None, Symptom("cpu"), pressing, pressed)]
        for monitor in monitors:
            on_cpu = monitor.device == "cpu"
            slow = monitor.canary in self._slow or (on_cpu and pressing)
            cases.append(
                (
                    monitor.canary,
                    _symptom(monitor, monitors),
                    slow,
                    monitor.verdict.suspect or (on_cpu and pressed),
                )
            )
        for key, symptom, slow, suspect in cases:
            if slow or suspect:
                vote = self._votes[key] = before.get(key) or CauseVote()
                if slow:
                    vote.add(diagnose(symptom, self._host_load.host))
        self._slow.clear()

    def _diagnosis(self, key: Canary | None, symptom: Symptom) -> Diagnosis:
        vote = self._votes.get(key)
        return (vote and vote.diagnosis) or diagnose(symptom, self._host_load.host)

    def of_pressure(self) -> Diagnosis | None:
        return self._diagnosis(None, Symptom("cpu")) if self.pressure.evidence() else None

    def explain(
        self, view: CanaryView, monitor: CanaryMonitor, monitors: Iterable[CanaryMonitor]
    ) -> CanaryView:
        if view.state is not State.SATURATED:
            return view
        diagnosis = self._diagnosis(monitor.canary, _symptom(monitor, monitors))
        if diagnosis.expected and view.verdict.objective_missed:
            advice = f"Give {diagnosis.culprit} less to do, or relax the objective."
            diagnosis = replace(diagnosis, expected=False, advice=advice)
        return replace(view, diagnosis=diagnosis, state=State.BUSY if diagnosis.expected else view.state)
