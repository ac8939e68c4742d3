import threading

from latmond.model.readings import Quantity as Q
from latmond.model.readings import Reading, Sample, UnavailableError
from latmond.sensors.once import read_once, sensor_reader


class Counting:
    def __init__(self, name, search_reads=0, before=lambda: None):
        self.name, self.search_reads, self.before = name, search_reads, before
        self.reads, self.threads, self.closed = 0, set(), False

    @property
    def searching(self):
        return self.reads < self.search_reads

    def read(self, _now):
        self.threads.add(threading.current_thread())
        self.reads += 1
        self.before()
        return Sample((Reading(Q.DEVICE_POWER, self.reads, (self.name,)),))

    def close(self):
        self.threads.add(threading.current_thread())
        self.closed = True


def absent():
    raise UnavailableError("nothing here")


def test_values_are_merged_and_each_sensor_is_read_and_closed_on_one_thread():
    sensors = [Counting("a"), Counting("b", search_reads=7), Counting("c", before=absent)]
    values, outcomes = read_once(sensors, 10, rate_seconds=0.001)
    assert values == {Q.DEVICE_POWER: {("a",): 2, ("b",): 8}}
    assert isinstance(outcomes["c"], UnavailableError)
    assert [(each.closed, len(each.threads)) for each in sensors] == [(True, 1)] * 3


def test_a_hung_sensor_costs_only_its_own_values_and_is_not_asked_again():
    release = threading.Event()
    hung = Counting("hung", before=release.wait)
    with sensor_reader([hung, Counting("sound")], 0.5) as read:
        read()
        values, outcomes = read()
    release.set()
    assert values == {Q.DEVICE_POWER: {("sound",): 2}}
    assert (str(outcomes["hung"]), hung.reads) == ("no answer within 500 ms", 1)
