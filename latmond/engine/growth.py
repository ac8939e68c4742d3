"""Joins the subjects that show one leak into one finding, and puts it down to its process."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from latmond.model.memory import Cache, MemoryFinding
from latmond.model.readings import HOST, Quantity, Values
from latmond.model.snapshot import LeakView
from latmond.model.verdicts import LeakVerdict

_EXPLAINS = 0.5
"""The share of a pool's growth that its users must account for."""
_VERDICT_LAG_SECONDS = 300.0
"""A verdict can outlast the growth that it describes."""


def _rate(view: LeakView) -> float:
    return view.verdict.growth_bytes_per_second or 0


def _harmless(view: LeakView, *, collapsing: bool = False) -> Cache | None:
    """A cache gets the benefit of the doubt, unless memory is about to run out."""
    doubt = not (collapsing or view.collapsing)
    return view.cache if view.cache and (view.cache.fits or (view.cache.fits is None and doubt)) else None


def _cleared(view: LeakView) -> LeakView:
    return replace(view, verdict=LeakVerdict(False, view.verdict.growth_bytes_per_second), collapsing=False)


def _is_cache(pool: LeakView, users: Sequence[LeakView]) -> bool:
    if not (grew := pool.verdict.evidence):
        return False
    caches = filter(None, (_harmless(view, collapsing=pool.collapsing) for view in users))
    grown = sum(cache.grown_in(grew.other + _VERDICT_LAG_SECONDS) for cache in caches)
    return grown > 0 and grown >= _EXPLAINS * grew.value


def _culprit(pool: LeakView, users: Sequence[LeakView]) -> LeakView | None:
    """The pool's alarm can come before that of the process, so a process's trend counts too."""
    leaking = [view for view in users if view.verdict.leaking]
    if pool.collapsing and (collapsing := [view for view in leaking if view.collapsing]):
        return max(collapsing, key=_rate)
    if leaking and sum(map(_rate, leaking)) >= _EXPLAINS * _rate(pool):
        return max(leaking, key=_rate)
    fastest = max((view for view in users if not _harmless(view)), key=_rate, default=None)
    return fastest if fastest and _rate(fastest) >= _EXPLAINS * _rate(pool) > 0 else None


def _finding(
    subject: str, own: Sequence[LeakView], filled: Sequence[LeakView], used: float
) -> MemoryFinding | None:
    views = [*own, *filled]
    lead = max(views, key=lambda view: (view.collapsing, view in own, _rate(view)))
    overflowing = lead.cache if lead.cache and lead.cache.fits is False else None
    matters = lead.collapsing or overflowing or not all(view.minor for view in views)
    if not (lead.verdict.evidence and matters):
        return None
    pools = [*(pool for view in own for pool in view.pools), *(view.subject for view in filled)]
    times = (view.verdict.exhaustion_seconds for view in views)
    return MemoryFinding(
        subject,
        tuple(dict.fromkeys(pools)),
        lead.verdict.evidence,
        used,
        lead.verdict.growth_bytes_per_second,
        min((each for each in times if each is not None), default=None),
        lead.collapsing,
        overflowing,
    )


def join_growth(
    leaks: Sequence[LeakView], values: Values
) -> tuple[tuple[LeakView, ...], tuple[MemoryFinding, ...]]:
    """The subjects, with no alarm for what a harmless cache explains, and the findings, worst first."""
    if not any(view.verdict.leaking for view in leaks):
        return tuple(leaks), ()
    views = {view.subject: _cleared(view) if _harmless(view) else view for view in leaks}
    gpus = {labels[0] for labels in values.get(Quantity.DEVICE_MEMORY_USED, ())}
    gpus |= {view.gpu for view in leaks if view.gpu}
    pools = [name for name in (*sorted(gpus), HOST) if name in views]
    users = [view for name, view in views.items() if name not in pools]
    own: defaultdict[str, list[LeakView]] = defaultdict(list)
    filled: defaultdict[str, list[LeakView]] = defaultdict(list)
    for view in users:
        if view.verdict.leaking:
            own[view.holder].append(view)
    for pool in [views[name] for name in pools if views[name].verdict.leaking]:
        # A Mac's GPU has no memory of its own, so any process may fill it.
        within = [view for view in users if pool.gpu in (None, view.gpu)]
        if culprit := _culprit(pool, within):
            filled[culprit.holder].append(pool)
        elif _is_cache(pool, within):
            views[pool.subject] = _cleared(pool)
        else:
            own[pool.subject].append(pool)
            users.append(pool)  # A GPU's growth explains the host's in turn.
    found = (
        _finding(name, own[name], filled[name], sum(view.used_bytes for view in users if view.holder == name))
        for name in {*own, *filled}
    )
    return tuple(views.values()), tuple(sorted(filter(None, found), key=_urgency))


def _urgency(found: MemoryFinding) -> tuple[bool, float, str]:
    left = found.exhaustion_seconds
    return not found.collapsing, math.inf if left is None else left, found.subject
