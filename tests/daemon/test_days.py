"""The quick case of the 90 simulated days in `make test-faults`."""

from collections import Counter

from latmond.model.records import Kind
from latmond.store import commands
from tests.support.months import Machine
from tests.support.recording import Recording


def test_a_bad_day_raises_just_its_trouble_which_outlives_a_power_cut_and_a_calm_day_none(tmp_path):
    machine = Machine(tmp_path)
    bad = machine.live(5)
    machine.restart(Recording.kill, reboot=True)
    calm = machine.live(6)
    machine.close()
    assert (bad.calm, calm.calm) == (False, True)
    bad.check(5)
    calm.check(6)
    stored = commands.incidents(tmp_path)
    assert Counter(incident.kind for incident in stored) == bad.raised + Counter([Kind.UNCLEAN_REBOOT])
    assert all(incident.ended for incident in stored)
