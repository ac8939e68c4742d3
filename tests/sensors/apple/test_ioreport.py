"""What the IOReport sensor makes of synthetic chips."""

import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from latmond.model.readings import UnavailableError
from latmond.sensors.apple.channels import parse_clocks
from latmond.sensors.apple.ioreport import MODULE, IOReportSensor
from tests.support.apple_chips import NO_VALUE, TICKS, Chip, Rail, Script, by_device, look, reply

WATTS = {"cpu": 12, "gpu0": 20, "npu0": 2, "dram": 3}
INFO = ("DEVICE_INFO", "npu0", "Apple Neural Engine", "", "")
REJECTED = ("SENSOR_REJECTED", "ioreport")
GPU = ("GPU Stats", "GPUPH")


@pytest.fixture
def chip():
    return Chip()


@pytest.fixture
def ioreport(chip):
    return IOReportSensor(chip.connect)


def watts(sensor, times=1):
    return by_device(look(sensor, times), "DEVICE_POWER")


def joules(sensor, times=1):
    return by_device(look(sensor, times), "DEVICE_ENERGY")


def cpu_script(*polls):
    """Each poll is the time, the millijoules, and their time of publication."""
    row = {"group": "Energy Model", "name": "CPU Energy", "unit": "mJ"}
    replies = [reply([row | {"value": mj, "timestamp": round(at * TICKS)}], now) for now, mj, at in polls]
    return IOReportSensor(Script(*replies).connect)


def test_an_m4_pro(chip, ioreport):
    assert look(ioreport) == {INFO: 1, REJECTED: 0}
    assert look(ioreport, 2) == approx(
        {
            INFO: 1,
            REJECTED: 0,
            ("DEVICE_BUSY", "gpu0"): 0.75,
            ("DEVICE_CLOCK", "gpu0"): 1.3e9,
            ("DEVICE_BUSY", "npu0"): 0.4,
            **{("DEVICE_POWER", device): value for device, value in WATTS.items()},
            **{("DEVICE_ENERGY", device): 2 * value for device, value in WATTS.items()},
        }
    )
    ioreport.close()
    assert chip.closed == [MODULE]


@pytest.mark.parametrize(
    "names",
    [
        "CPU Energy=12,GPU Energy=20,PMP/GPU=19,PMP/ANE=2,PMP/DRAM=3",
        "CPU Energy=12,GPU Energy=20,GPU0=19,GPU SRAM0=1,ANE0=2,DRAM0=3,PMP0/ANE=9",
        "DIE_0_CPU Energy=12,DIE_1_CPU Energy=0,GPU0_0=20,ANE0_0=2,ANE0_1=0,DRAM0_0=1,DRAM0_1=2",
        "DIE0 CPU Energy=7,DIE1 CPU Energy=5,DIE0 GPU Energy=20,DIE0 GPU0=19,DIE0 ANE0=2,DIE0 DRAM0=3",
        "CPU Energy=12,CPU Energy=12,DIE_0_CPU Energy=12,GPU=20,PMP0/ANE=1,PMP1/ANE=1,DRAM=3,ANE SRAM=9",
    ],
    ids=["m1", "max", "ultra", "die-prefix", "repeated"],
)
def test_each_family_of_names(names):
    rails = []
    for each in names.split(","):
        path, _, value = each.partition("=")
        group, _, name = path.rpartition("/")
        rails.append(Rail(name, float(value), group=group or "Energy Model"))
    assert watts(IOReportSensor(Chip(rails).connect), 2) == approx(WATTS)


def test_an_unknown_chip_gives_what_is_recognised():
    chip = Chip([Rail("XPU Energy", 9), Rail("GPU Energy", 20, "uJ")])
    chip.shares = {GPU: {"SLEEPING": 0.9, "P1": 0.1}}
    assert look(IOReportSensor(chip.connect), 2) == approx(
        {("DEVICE_POWER", "gpu0"): 20, ("DEVICE_ENERGY", "gpu0"): 20, REJECTED: 0}
    )


def test_no_known_channel_is_unavailable():
    with pytest.raises(UnavailableError):
        look(IOReportSensor(Script(reply([{"group": "SoC Stats", "name": "ANE"}], 1)).connect))


@pytest.mark.parametrize("stamps", ["kept", "missing", "running"])
def test_report_1_frozen_rails_are_absent(chip, ioreport, stamps):
    chip.batch_seconds, chip.stamps = math.inf, stamps
    for _ in range(15):
        found = look(ioreport)
        assert {*by_device(found, "DEVICE_POWER"), *by_device(found, "DEVICE_ENERGY")} <= {"gpu0"}
    assert found["DEVICE_POWER", "gpu0"] == approx(20)
    assert found["DEVICE_BUSY", "npu0"] == approx(0.4)


@pytest.mark.parametrize("stamps", ["kept", "missing", "running"])
def test_a_catch_up_is_counted_and_gives_no_spike(chip, ioreport, stamps):
    chip.stamps = stamps
    before = joules(ioreport, 3)["cpu"]
    chip.batch_seconds = math.inf
    assert watts(ioreport, 60).keys() == joules(ioreport).keys() == {"gpu0"}
    chip.batch_seconds = None
    found = look(ioreport)
    assert found["DEVICE_ENERGY", "cpu"] == approx(before + 62 * 12)
    assert by_device(found, "DEVICE_POWER").keys() == {"gpu0"}
    assert watts(ioreport) == approx(WATTS)


@pytest.mark.parametrize("stamps", ["kept", "missing", "running"])
def test_energy_from_before_the_start_is_left_out(chip, ioreport, stamps):
    chip.batch_seconds, chip.stamps = math.inf, stamps
    chip.run(50)
    look(ioreport, 2)
    chip.batch_seconds = None
    assert "cpu" not in watts(ioreport)
    found = look(ioreport)
    assert (found["DEVICE_ENERGY", "cpu"], found["DEVICE_POWER", "cpu"]) == approx((12, 12))


@pytest.mark.parametrize("interval", [0.2, 1, 5, 60])
def test_report_2_batches_give_steady_watts(chip, ioreport, interval):
    chip.batch_seconds, chip.step = 2.1, interval
    look(ioreport, 12)
    for _ in range(30):
        assert watts(ioreport) == approx(WATTS, rel=1e-3)


def test_report_3_an_ultra_adds_its_dies_and_a_missing_rail_is_absent():
    rails = [Rail("DIE_0_CPU Energy", 9), Rail("DIE_1_CPU Energy", 4), Rail("ANE0_0", 1), Rail("ANE0_1", 2)]
    assert watts(IOReportSensor(Chip(rails).connect), 2) == approx({"cpu": 13, "npu0": 3})


@pytest.mark.parametrize("interval", [0.1, 1, 2, 300])
def test_report_4_watts_do_not_depend_on_the_interval(chip, ioreport, interval):
    chip.step = interval
    assert watts(ioreport, 2) == approx(WATTS)


def test_report_11_sleep_is_a_gap(chip, ioreport):
    before = joules(ioreport, 2)["cpu"]
    chip.asleep += 8 * 3600
    chip.rails[1].joules += 900
    assert look(ioreport) == {INFO: 1, REJECTED: 0}
    found = look(ioreport)
    assert (found["DEVICE_ENERGY", "cpu"], found["DEVICE_POWER", "cpu"]) == approx((before + 12, 12))


@pytest.mark.parametrize("jump", [-5000, 500])
def test_energy_goes_on_from_where_it_was_after_a_restart(chip, ioreport, jump):
    before = joules(ioreport, 3)["cpu"]
    chip.error = OSError("the worker was ended by signal 11")
    with pytest.raises(OSError, match="signal 11"):
        look(ioreport)
    chip.error = None
    chip.rails[1].joules += jump
    assert joules(ioreport, 2)["cpu"] == approx(before + 12)


def test_an_idle_device_is_zero_while_the_others_move(chip, ioreport):
    chip.rails[4].watts = chip.rails[6].watts = 0
    assert watts(ioreport, 2) == approx(WATTS | {"npu0": 0, "gpu0": 0})


def test_the_parts_of_one_batch_are_merged():
    sensor = cpu_script((10, 0, 10), (12, 20_000, 12), (13, 21_000, 12.01), (14, 40_000, 14))
    assert [watts(sensor).get("cpu") for _ in range(4)] == [None, approx(10), approx(10), approx(10)]


def test_stamps_that_stand_still_or_lie_ahead_give_way_to_the_clock():
    for stamp in (1, 9999):
        sensor = cpu_script(*((100 + i, 5000 * i, stamp) for i in range(4)))
        assert [watts(sensor).get("cpu") for _ in range(4)] == [None, None, approx(5), approx(5)]


@pytest.mark.parametrize(("value", "rejected"), [(NO_VALUE, 1), (10**12, 1), (5, 0)])
def test_a_sentinel_leap_or_reset_is_no_power(value, rejected):
    found = look(cpu_script((1, 1000, 1), (2, 2000, 2), (3, value, 3)), 3)
    assert ("DEVICE_POWER", "cpu") not in found
    assert found.get(("DEVICE_ENERGY", "cpu"), 1) == approx(1)
    assert found[REJECTED] == rejected


def test_one_unreadable_die_withholds_the_sum():
    chip = Chip([Rail("DIE_0_CPU Energy", 9), Rail("DIE_1_CPU Energy", 4, "ticks")])
    found = look(IOReportSensor(chip.connect), 2)
    assert (by_device(found, "DEVICE_POWER"), found[REJECTED]) == ({}, 2)


@pytest.mark.parametrize(
    ("shares", "busy", "clock"),
    [
        ({"OFF": 0, "P1": 1}, 1, 4e8),
        ({"OFF": 1, "P1": 0}, 0, None),
        ({"DOWN": 0.25, "IDLE": 0.25, "P1": 0, "P2": 0.5}, 0.5, 9e8),
        ({"OFF": 0, "P1": 0, "P2": 0, "P3": 0.5, "P4": 0.5}, 1, None),
        ({"OFF": 0, "P1": 0}, None, None),
        ({"OFF": -1, "P1": 2}, None, None),
    ],
    ids=["throttled", "idle", "two-idle-states", "beyond-the-table", "still", "negative"],
)
def test_busy_share_and_clock_are_apart(chip, ioreport, shares, busy, clock):
    chip.shares = {GPU: shares}
    found = look(ioreport, 2)
    assert (found.get(("DEVICE_BUSY", "gpu0")), found.get(("DEVICE_CLOCK", "gpu0"))) == (busy, clock)


def test_the_neural_engine_is_as_busy_as_its_busiest_cluster(chip, ioreport):
    chip.rails = []
    chip.shares = {
        ("SoC Stats", "DIE0 ANE0"): {"ACT": 0.9, "INACT": 0.1},
        ("SoC Stats", "DIE0 ANE1"): {"ACT": 0, "INACT": 1},
        ("SoC Stats", "PACC0"): {"ACT": 1, "INACT": 0},
    }
    assert look(ioreport, 2) == approx({INFO: 1, ("DEVICE_BUSY", "npu0"): 0.9, REJECTED: 0})


def test_a_timebase_of_zero_is_a_failure():
    with pytest.raises(ValueError, match="tick"):
        look(IOReportSensor(Script(reply([], 1) | {"timebase": [0, 0]}).connect))


def test_a_clock_table_in_another_unit_is_not_used(chip, ioreport):
    chip.clocks = [hertz // 1000 for hertz in chip.clocks]
    assert by_device(look(ioreport, 2), "DEVICE_CLOCK") == {}


@given(st.lists(st.integers(10**8, 2**32 - 1), min_size=1), st.binary(min_size=1, max_size=7))
def test_a_clock_table_round_trips_unless_it_is_ragged(clocks, extra):
    table = b"".join(struct.pack("<II", hertz, 700) for hertz in [0, *clocks])
    assert parse_clocks(table) == clocks
    assert parse_clocks(table + extra) == parse_clocks(b"\1" + table[1:]) == []


NUMBERS = st.integers(0, 10**5) | st.integers(NO_VALUE, 2**63 - 1)
POLLS = st.tuples(
    st.floats(0, 20), st.lists(NUMBERS, min_size=4, max_size=4), st.none() | st.floats(-1, 15), st.booleans()
)


@given(st.lists(POLLS, min_size=2, max_size=12))
def test_any_counters_give_bounded_values_and_energy_never_falls(polls):
    now, asleep, replies = 100.0, 0, []
    for elapsed, (cpu, ane, off, on), age, slept in polls:
        now, asleep = now + elapsed, asleep + (slept and cpu % 2)
        rail = {"group": "Energy Model", "unit": "mJ", "timestamp": age and round((now - age) * TICKS)}
        rows = [
            rail | {"name": "CPU Energy", "value": cpu},
            rail | {"name": "ANE", "value": ane},
            {"group": "GPU Stats", "name": "GPUPH", "states": [["OFF", off], ["P1", on]]},
        ]
        replies.append(reply(rows, now, asleep, [0, 10**9]))
    sensor, counted = IOReportSensor(Script(*replies).connect), {}
    for _ in replies:
        found = look(sensor)
        assert all(0 <= value < math.inf for value in found.values())
        assert found.get(("DEVICE_BUSY", "gpu0"), 0) <= 1
        assert 0 < found.get(("DEVICE_POWER", "cpu"), 1) <= 2000
        energy = by_device(found, "DEVICE_ENERGY")
        assert all(value >= counted.get(device, 0) for device, value in energy.items())
        counted |= energy
