"""Probes of synthetic governors, on an injected clock."""

import math
import random
import statistics

import pytest

from latmond.canaries import worker
from latmond.canaries.warm_up import WarmUp
from tests.support.governor import WARM, Governed, flat, step


def probes(model, count, warm_up=None):
    warm_up, found = warm_up or WarmUp(), []
    for _ in range(count):
        model.rest()
        found.append(worker.probe(model, warm_up, model.clock))
    return found


def usual_cost(found):
    return statistics.median(probe.cost_seconds for probe in found)


@pytest.mark.parametrize(
    ("governor", "ramp"),
    [
        (step(0.01), 0.01),
        (step(0.03), 0.03),
        (step(0.08), 0.08),
        (lambda t: 1 + 3 * math.exp(-t / 0.02), 0.06),
    ],
)
def test_every_probe_is_at_full_speed_and_costs_little_more_than_the_ramp(governor, ramp):
    found = probes(Governed(governor, noise=0.03), 450)
    assert max(probe.latency_seconds for probe in found) < 1.2 * WARM
    assert ramp < usual_cost(found) < 1.4 * ramp + 0.012
    assert min(probe.wakeup_seconds for probe in found) > 2.5 * WARM
    assert max(probe.cost_seconds for probe in found) < 0.21


def test_a_step_that_comes_at_any_point_of_the_governors_window_is_waited_for():
    model, warm_up, chance, slow = Governed(flat), WarmUp(), random.Random(1), 0
    for _ in range(1000):
        model.governor = step(chance.uniform(0.02, 0.03))
        slow += probes(model, 1, warm_up)[0].latency_seconds > 1.2 * WARM
    assert slow < 10


def test_with_no_ramp_a_probe_is_one_wake_up_run_and_the_timed_runs():
    found = probes(Governed(flat, noise=0.03), 1000)
    assert usual_cost(found) < 0.0075
    assert statistics.mean(probe.cost_seconds for probe in found) < 0.0085


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("switch", [0.01, 0.5])
def test_contention_neither_lengthens_the_warm_up_nor_is_hidden_by_it(seed, switch):
    chance, slow = random.Random(seed), False

    def contended(_):
        nonlocal slow
        slow ^= chance.random() < switch
        return 3 if slow else 1

    found = probes(Governed(contended), 1000)
    assert statistics.mean(probe.latency_seconds for probe in found) > 1.6 * WARM
    assert statistics.mean(probe.cost_seconds for probe in found) < 0.02


def test_a_lasting_slowdown_shows_in_every_probe():
    model, warm_up = Governed(step(0.03)), WarmUp()
    probes(model, 20, warm_up)
    model.governor = lambda t: 2 * step(0.03)(t)
    found = probes(model, 300, warm_up)
    assert min(probe.latency_seconds for probe in found) > 1.9 * WARM
    assert usual_cost(found) < 0.06


@pytest.mark.parametrize("held_up", [1, 50, 1000])
def test_a_ramp_is_found_within_two_probes_once_nothing_holds_the_clock_up(held_up):
    model, warm_up = Governed(flat), WarmUp()
    probes(model, held_up, warm_up)
    model.governor = step(0.05)
    assert max(probe.latency_seconds for probe in probes(model, 50, warm_up)[2:]) < 1.1 * WARM


def test_a_ramp_outlasts_a_spell_at_a_high_clock_and_is_forgotten_when_it_stays_away():
    model, warm_up = Governed(step(0.05)), WarmUp()
    probes(model, 10, warm_up)
    model.governor = flat
    assert probes(model, 300, warm_up)[-1].cost_seconds > 0.05
    assert probes(model, 350, warm_up)[-1].cost_seconds < 0.008


def test_a_run_time_that_falls_for_ever_ends_at_the_limit():
    found = probes(Governed(lambda t: 5 * math.exp(-8 * t)), 20)
    assert 0.2 < max(probe.cost_seconds for probe in found) < 0.21
