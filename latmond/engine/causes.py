"""Gives each saturated canary its cause, and calls it `busy` where that is only expected work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from latmond.detect.cause.rules import Ballot, Symptom, diagnose
from latmond.engine.canary import Track
from latmond.engine.environment import PressureWatch
from latmond.engine.host_load import SceneWatch
from latmond.model.llm import BACKEND
from latmond.model.probes import Canary, Failure, Probe, Reason
from latmond.model.snapshot import CanaryView, Values
from latmond.model.verdicts import Diagnosis, State

_FAULTS = (Reason.WRONG_OUTPUT, Reason.NON_FINITE, Reason.TIMEOUT)


def _symptom(track: Track, tracks: Iterable[Track]) -> Symptom:
    prefills = (t for t in tracks if (t.device, t.canary.model) == (track.device, "prefill"))
    return Symptom(
        track.device,
        decode_ratio=track.verdict.slowdown_ratio if track.canary.model == "decode" else None,
        prefill_ratio=next((t.verdict.slowdown_ratio for t in prefills), None),
        waiting_share=track.waiting_share,
        shared_with=track.shared_with,
    )


class Causes:
    def __init__(self) -> None:
        self.pressure = PressureWatch()
        self._scenes = SceneWatch()
        self._ballots: dict[Canary | None, Ballot] = {}
        """Under None is that of the host's pressure, which counts even where no canary runs."""
        self._slow: set[Canary] = set()
        self.devices: set[str] = set()
        """Those that canaries run on, which need not have a sensor."""
        self.others_work = False
        """Expected work was seen in the last sample, and no probe of ours can have been that."""

    @property
    def expected_work(self) -> bool:
        scene = self._scenes.scene
        return any(load.process in scene.expected for load in scene.loads())

    def disturbs(self, device: str) -> bool:
        """Whether a probe taken now would spoil even a provisional baseline."""
        scene = self._scenes.scene
        return device == "cpu" and self.pressure.stalling and not scene.only_expected(scene.loads("cpu"))

    def on_probe(self, track: Track, outcome: Probe | Failure) -> None:
        if isinstance(outcome, Probe):
            if track.verdict.slow:
                self._slow.add(track.canary)
        # On the CPU, load alone can make a probe miss its deadline.
        elif outcome.reason in _FAULTS and (track.device, outcome.reason) != ("cpu", Reason.TIMEOUT):
            self._scenes.fault(track.device, f"{track.canary.name} failed lately ({outcome.reason})")

    def on_sampled(
        self,
        values: Values,
        now: float,
        expected: Sequence[str],
        tracks: Sequence[Track],
        probed: tuple[bool, bool],
    ) -> None:
        """A slow probe is judged by the first sample after it, which covers its time."""
        ours, shared = probed
        self.devices = {
            track.device for track in tracks if track.conditions and track.canary.backend != BACKEND
        }
        # The work that our own probe gives a server must not pass for the owner's, and excuse any slowness.
        self._scenes.observe(values, now, expected, hide_expected=ours and not shared)
        self.others_work = self.expected_work and not ours
        self.pressure.observe(values)
        pressing, pressed = self.pressure.pressing, self.pressure.suspect
        before, self._ballots = self._ballots, {}
        cases: list[tuple[Canary | None, Symptom, bool, bool]] = [(None, Symptom("cpu"), pressing, pressed)]
        for track in tracks:
            on_cpu = track.device == "cpu"
            slow = track.canary in self._slow or (on_cpu and pressing)
            cases.append(
                (track.canary, _symptom(track, tracks), slow, track.verdict.suspect or (on_cpu and pressed))
            )
        for key, symptom, slow, suspect in cases:
            if slow or suspect:
                ballot = self._ballots[key] = before.get(key) or Ballot()
                if slow:
                    ballot.add(diagnose(symptom, self._scenes.scene))
        self._slow.clear()

    def _diagnosis(self, key: Canary | None, symptom: Symptom) -> Diagnosis:
        ballot = self._ballots.get(key)
        return (ballot and ballot.diagnosis) or diagnose(symptom, self._scenes.scene)

    def of_pressure(self) -> Diagnosis | None:
        return self._diagnosis(None, Symptom("cpu")) if self.pressure.evidence() else None

    def explain(self, view: CanaryView, track: Track, tracks: Iterable[Track]) -> CanaryView:
        if view.state is not State.SATURATED:
            return view
        diagnosis = self._diagnosis(track.canary, _symptom(track, tracks))
        if diagnosis.expected and view.verdict.objective_missed:
            advice = f"Give {diagnosis.culprit} less to do, or relax the objective."
            diagnosis = replace(diagnosis, expected=False, advice=advice)
        return replace(view, diagnosis=diagnosis, state=State.BUSY if diagnosis.expected else view.state)
