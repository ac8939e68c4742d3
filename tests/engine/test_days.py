"""Each owner's synthetic day, shortened. tests/slow/test_days.py runs whole ones."""

import pytest

from tests.support.days import OWNERS, Day, faults_of


@pytest.mark.parametrize("owner", OWNERS)
def test_each_planted_fault_is_named_and_ordinary_work_is_never_saturation(owner):
    day = Day(owner, 8, hours=1, faults=faults_of(OWNERS[owner]))
    simulator = day.run()
    assert day.missed(simulator) == []
    assert day.false_alarms(simulator) == []
    assert "busy" in {summary.state for _, summary in simulator.verdicts}
    assert simulator.verdicts[-1][1].state != "saturated"


@pytest.mark.parametrize("owner", OWNERS)
def test_an_ordinary_day_gives_no_message(owner):
    simulator = Day(owner, 3, hours=1).run()
    assert simulator.events
    assert [event.alert for event in simulator.events if event.alert] == []
