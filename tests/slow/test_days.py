"""Ten whole synthetic days for each owner, and ten short ones with every fault planted."""

import pytest

from tests.support.days import OWNERS, Day, faults_of

pytestmark = [pytest.mark.parametrize("owner", OWNERS), pytest.mark.parametrize("seed", range(10))]


def test_a_whole_day_of_ordinary_work_is_never_saturation(owner, seed):
    day = Day(owner, seed)
    simulator = day.run()
    assert day.false_alarms(simulator) == []
    assert simulator.incidents() == ()
    assert [event.alert for event in simulator.events if event.alert] == []


def test_each_planted_fault_is_named(owner, seed):
    day = Day(owner, seed, hours=1, faults=faults_of(OWNERS[owner]))
    simulator = day.run()
    assert day.missed(simulator) == []
    assert day.false_alarms(simulator) == []
