"""Feeds the quick samples of memory to a detector for each limit, and adds what they find to the leaks."""

import math
from collections.abc import Iterable
from dataclasses import replace

from latmond.detect.collapse import Collapse, CollapseDetector
from latmond.model.headroom import RoomSample
from latmond.model.snapshot import LeakView
from latmond.model.verdicts import LeakVerdict

_STALE_SECONDS = 10.0


class CollapseTracker:
    def __init__(self) -> None:
        self._detectors: dict[str, CollapseDetector] = {}
        self._sampled_at = -math.inf
        self._found: dict[str, Collapse] = {}
        self._before: dict[str, Collapse] = {}

    def begin(self, now: float) -> None:
        """Call it before each input."""
        self._before = self._found
        if now - self._sampled_at > _STALE_SECONDS:
            self.forget()

    def forget(self) -> None:
        self._detectors, self._found = {}, {}

    def observe(self, sample: RoomSample) -> None:
        self._sampled_at = sample.at
        self._detectors = {
            room.limit: self._detectors.get(room.limit) or CollapseDetector() for room in sample.rooms
        }
        for room in sample.rooms:
            self._detectors[room.limit].observe(sample.at, room, sample.loads)
        found = filter(None, (each.collapse for each in self._detectors.values()))
        nearest_last = sorted(found, key=lambda each: -(each.verdict.exhaustion_seconds or 0))
        self._found = {each.subject: each for each in nearest_last}

    def added_to(self, leaks: Iterable[LeakView]) -> tuple[LeakView, ...]:
        """A subject has one view: its collapse against the nearest limit, or else its slow leak."""
        # A leak whose subject is merely missing is kept open, so one that has just ended is shown as sound.
        views = {name: LeakView(name, each.used_bytes, LeakVerdict()) for name, each in self._before.items()}
        views |= {view.subject: view for view in leaks}
        for subject, used, verdict in self._found.values():
            view = views.get(subject) or LeakView(subject, used, verdict)
            views[subject] = replace(view, used_bytes=used, verdict=verdict, collapsing=True)
        return tuple(views.values())
