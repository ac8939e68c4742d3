"""What the SMC sensor makes of synthetic keys."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.model.readings import UnavailableError
from latmond.sensors.apple.smc import MODULE, SmcSensor
from tests.support.apple_chips import Chip, Script, by_device, look

REJECTED = ("SENSOR_REJECTED", "smc")


def read(**temperatures):
    chip = Chip()
    chip.temperatures = temperatures
    found = look(SmcSensor(chip.connect))
    return by_device(found, "DEVICE_TEMPERATURE"), found[REJECTED]


def test_an_m4_pro():
    chip = Chip()
    sensor = SmcSensor(chip.connect)
    assert look(sensor) == {
        ("DEVICE_TEMPERATURE", "cpu"): 71.5,
        ("DEVICE_TEMPERATURE", "gpu0"): 62,
        REJECTED: 0,
    }
    sensor.close()
    assert chip.closed == [MODULE]


def test_report_12_each_sensor_is_filtered_before_averaging():
    assert read(Tg01=5, Tg02=50, Tg03=54, Te01=60) == ({"gpu0": 52, "cpu": 60}, 0)
    assert read(Tg01=5, Tg02=10, Te01=60) == ({"cpu": 60}, 0)


@pytest.mark.parametrize("bad", [151, math.nan, math.inf])
def test_an_impossible_core_is_not_the_hottest(bad):
    assert read(Tp01=bad, Tp02=70) == ({"cpu": 70}, 1)


def test_the_placeholders_of_cores_that_are_switched_off_are_no_temperature_and_no_fault():
    assert read(Tp01=40, Tp02=-4, Tp03=0, Tp04=5.2, TCMz=40, Te01=37.5) == ({"cpu": 37.5}, 0)
    assert read(Tp01=40, Tg01=40) == ({"gpu0": 40}, 0)


def test_the_cpu_is_never_cooler_than_the_firmwares_own_figure():
    assert read(Tp00=27.5, TCMb=36.5) == ({"cpu": 36.5}, 0)


def test_no_known_key_is_unavailable():
    with pytest.raises(UnavailableError):
        read(TB0T=30)


def test_nothing_is_given_until_all_keys_are_listed():
    assert look(SmcSensor(Script({"keys": None}).connect)) == {REJECTED: 0}


@given(st.lists(st.tuples(st.sampled_from(["Tp01", "Te01", "Tg01"]), st.binary(max_size=5)), min_size=1))
def test_any_bytes_give_a_plausible_temperature_or_none(keys):
    rows = [{"name": name, "type": "flt ", "data": data.hex() or None} for name, data in keys]
    found = look(SmcSensor(Script({"keys": rows}).connect))
    heat = by_device(found, "DEVICE_TEMPERATURE")
    assert all(10 < celsius <= 150 for celsius in heat.values())
    assert len(heat) + found[REJECTED] <= len(keys)
