"""The repeated faults at full size, and 90 simulated days. Each prints its figures."""

from collections import Counter

from latmond.core.units import KIB, MIB
from latmond.detect.latency.baseline import CAPACITY, MAX_WAITING
from latmond.model.records import MAX_INCIDENTS, Kind
from latmond.store import commands
from tests.support import faults
from tests.support.months import Machine
from tests.support.needs import linux_only
from tests.support.recording import Recording


@linux_only
def test_100_sigkills_during_writes(start, tmp_path):
    print(faults.kills_during_writes(start, tmp_path, 100))


@linux_only
def test_100_reloads(start, tmp_path):
    print(faults.reloads(start, tmp_path, rounds=20))


def test_1000_idle_slow_and_oversized_clients(start, tmp_path):
    print(faults.crowds(start, tmp_path, connections=1000, scrapes=20))


def test_90_days(tmp_path):
    machine, days = Machine(tmp_path), []
    # None after the first month, since a restart would hide a leak of our own.
    restarts = {7: (Recording.stop, False), 16: (Recording.kill, False), 24: (Recording.kill, True)}
    for number in range(90):
        if number in restarts:
            machine.restart(*restarts[number])
        if number % 14 == 13:
            machine.upgrade()
        days.append(day := machine.live(number))
        if number % 10 == 9:
            print(f"day {number + 1}: {day.blocks} blocks, {day.rss // KIB} KiB RSS, {day.database} B stored")
    machine.close()
    print(f"a week without an upgrade: {days[82].blocks - days[75].blocks:+} blocks")
    stored = Counter(incident.kind for incident in commands.incidents(tmp_path))
    print(
        f"{sum(day.calm for day in days)} calm days; raised",
        sum((day.raised for day in days), Counter()),
        "kept",
        stored,
    )

    for number, day in enumerate(days):
        day.check(number)
    assert (stored[Kind.CANARY_FAILURE], stored[Kind.UNCLEAN_REBOOT]) == (MAX_INCIDENTS, 1)
    middle, last = days[61], days[89]  # The same day of the week.
    # Each upgrade leaves the two canaries' old baselines, up to the ledger's limit. Nothing else may stay.
    assert last.blocks - middle.blocks < 2 * 2 * (CAPACITY + MAX_WAITING) + 1000
    assert days[82].blocks - days[75].blocks < 200
    assert last.rss < days[29].rss + 2 * MIB
    # The rarer kinds have yet to reach their limit.
    assert last.database - middle.database < days[28].database / 4
