"""What each column of a synthetic table is taken for, and that none is passed over in silence."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from latmond.core.errors import InputError
from latmond.core.units import GIB, MIB
from latmond.workbench.analyze.series.model import Hints
from latmond.workbench.analyze.series.names import is_token_count
from latmond.workbench.analyze.series.read import read_series
from tests.support.series import series_in, values_in

START = datetime(2025, 3, 14, 9, tzinfo=UTC)


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def beside_a_time(name, cells):
    return table(f"timestamp,{name}", ((f"2025-03-14 09:00:0{at}", f'"{c}"') for at, c in enumerate(cells)))


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("duration", ["0:00:01.004000", "0:00:03", "1 day, 0:00:01"], [1.004, 3, 86401]),
        ("duration", ["0 days 00:00:01.5", "0 days 00:01:00", "0 days 00:00:02"], [1.5, 60, 2]),
        ("response time", ["0:00:02.5", "0:00:01.5", "0:00:03.5"], [2.5, 1.5, 3.5]),
        ("real", ["0m0.859s", "1m2,500s", "0m1.000s"], [0.859, 62.5, 1]),
        ("latency", ["850ms", "1m 30s", "2m"], [0.85, 90, 120]),
        ("duration", ["0:01.50", "1:02.00", "0:03.25"], [1.5, 62, 3.25]),
        ("duration (hh:mm)", ["01:30", "00:30", "02:00"], [5400, 1800, 7200]),
        ("rss", ["900M", "1.5G", "2g"], [900 * MIB, 1.5 * GIB, 2 * GIB]),
        (
            "MEM USAGE / LIMIT",
            ["900MiB / 15.5GiB", "1.5GiB / 15.5GiB", "2GiB / 15.5GiB"],
            [900 * MIB, 1.5 * GIB, 2 * GIB],
        ),
    ],
)
def test_amounts_as_tools_print_them(name, cells, values):
    for text in (beside_a_time(name, cells), "\n".join([name, *cells, ""])):
        assert values_in(text) == {name: values}


def test_a_lone_letter_is_a_size_only_for_memory():
    assert values_in("size\n900M\n1G\n", unit="MiB") == {"size": [900 * MIB, GIB]}
    assert values_in("rss_mib,requests\n1,2K\n", unit="MiB") == {"rss_mib": [MIB]}


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("rss", "900 pages"),
        ("mem", "12%"),
        ("rss", "about 900M"),
        ("rss_mib", "N/A"),
        ("took", "<1ms"),
        ("other", "12"),
        ("other", "09:00:00"),
        ("NET I/O", "1kB / 2kB"),
        ("bytes_sent", "12"),
        ("latency_ms", "timeout"),
    ],
)
def test_no_column_is_passed_over_in_silence(name, cell):
    text = table(f"timestamp,a_ms,{name}", ((f"2025-03-14 09:00:0{at}", 5, cell) for at in range(3)))
    (series,), problems = read_series(text.encode(), Hints())
    assert series.name == "a_ms"
    assert any(name in told or cell in told for told in (*series.notes, *problems))


def test_a_kind_that_the_unit_rules_out_is_told():
    assert "'rss_mib'" in series_in("a_ms,rss_mib\n1,2\n", unit="ms")[0].notes[0]


@pytest.mark.parametrize("text", ["took\n<1ms\n<2ms\n", beside_a_time("took", ["<1ms", "<2ms"])])
def test_a_table_without_numbers_quotes_a_cell(text):
    with pytest.raises(InputError, match="'<1ms'"):
        series_in(text)


@pytest.mark.parametrize(
    "form",
    ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%y", "%b %d %Y"],
)
def test_daily_dates(form):
    days = [START + timedelta(days=at) for at in range(200)]
    (series,) = series_in(table("date,rss_mib", ((f"{day:{form}}", 1) for day in days)))
    assert [datetime.fromtimestamp(at, UTC).date() for at in series.times] == [day.date() for day in days]


def test_one_order_of_day_and_month_holds_for_the_column():
    with pytest.raises(InputError, match="line 3: '01/14/2025' is not a date"):
        series_in("date,a_ms\n13/01/2025,1\n01/14/2025,1\n")


@pytest.mark.parametrize(("name", "first"), [("epoch", 0), ("date", 250314), ("timestamp", 5 * 10**13)])
def test_numbers_that_tell_no_time_are_not_seconds(name, first):
    (series,) = series_in(table(f"{name},loss,rss_mib", ((first + at, 0.5, 9) for at in range(200))))
    assert (len(series.values), series.times) == (200, None)


def test_an_epoch_may_be_a_unix_time():
    assert list(series_in("epoch,a_ms\n1741953600,1\n1741953605,1\n")[0].times) == [1741953600, 1741953605]


@pytest.mark.parametrize(
    ("name", "cells", "times"),
    [
        ("elapsed", ["00:05", "59:10", "1:00:15"], [5, 3550, 3615]),
        ("elapsed", ["23:59:59", "1-00:00:04", "1-00:00:09"], [86399, 86404, 86409]),
        ("time", ["24:30", "25:00", "25:30"], [1470, 1500, 1530]),
        ("time", ["09:05", "09:10", "09:15"], [32700, 33000, 33300]),
    ],
)
def test_minutes_and_seconds_or_hours_and_minutes(name, cells, times):
    assert list(series_in(table(f"{name},rss_mib", ((cell, 1) for cell in cells)))[0].times) == times


@pytest.mark.parametrize("name", ["time", "elapsed"])
def test_no_hour_has_99_minutes(name):
    with pytest.raises(InputError, match="line 3: '10:99:99'"):
        series_in(f"{name},rss_mib\n10:00:00,1\n10:99:99,1\n10:00:10,1\n")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("elapsed_s", lambda at: 5 * at),
        ("elapsed_s", lambda at: 5 * (at % 50)),
        ("uptime", lambda at: timedelta(seconds=5 * at)),
        ("cpu_time_s", lambda at: at / 3),
        ("eta_s", lambda at: 500 - at),
        ("started_ms", lambda at: 1741953600_000 + 5000 * at - 7000 * (at % 2)),
    ],
)
def test_a_running_time_is_no_latency(name, cell):
    text = table(
        f"timestamp,{name},latency_ms", ((1741953600 + 5 * at, cell(at), 9 + at) for at in range(100))
    )
    (series,) = series_in(text)
    assert (series.name, series.dated) == ("latency_ms", True)
    assert name in series.notes[0]
    assert series_in(text, columns=[name])[0].name == name


def test_the_elapsed_time_of_each_request_is_a_latency():
    rows = ((1741953600 + at, random.Random(at).uniform(9, 11)) for at in range(100))
    assert list(values_in(table("timestamp,elapsed_ms", rows))) == ["elapsed_ms"]


def test_the_hour_that_daylight_saving_repeats_stays_in_order():
    hours = ["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"]
    (series,) = series_in(table("time,a_s", ((f"2025-10-26 {hour}", at) for at, hour in enumerate(hours))))
    assert list(series.values) == list(range(8))
    assert [at - series.times[0] for at in series.times] == list(range(0, 9600, 1200))


@pytest.mark.parametrize("cell", ["1204.25", "1204", '"1204.25"', "1204 ms"])
def test_a_table_may_end_anywhere(cell):
    head = table("timestamp,a_s,b_ms", ((1741953600 + at, 7, cell) for at in range(5)))
    row = f"1741953605,7,{cell}"
    for end in range(len(row) + 1):
        first, last = series_in(head + row[:end])
        assert (set(first.values), len(set(last.values))) == ({7}, 1)
        assert len(last.values) == 6 or last.notes or not end
    assert (len(last.values), last.notes) == (6, [])


RECORDS = [
    {
        "timestamp": f"2025-03-14T09:00:0{at}Z",
        "metric": "x",
        "data": 'a\n"b"',
        "timing": {"latency_ms": value},
    }
    for at, value in enumerate([1.234, 950, None, 20])
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES + LINES[:30],
        json.dumps(RECORDS, indent=1),
        json.dumps({"host": "a", "results": RECORDS}),
        json.dumps({"data": RECORDS}),
        json.dumps(
            {"timestamp": [each["timestamp"] for each in RECORDS], "latency_ms": [1.234, 950, None, 20]}
        ),
    ],
)
def test_json_records_read_like_a_table(text):
    (series,) = series_in(text)
    assert list(series.values) == pytest.approx([0.001234, 0.95, 0.02])
    assert [at - START.timestamp() for at in series.times] == [0, 1, 3]


def test_a_bad_record_is_named():
    with pytest.raises(InputError, match="record 2: 'slow' is not a number"):
        series_in(LINES.replace("950", '"slow"'))


def test_a_lone_running_time_names_the_way_to_judge_it():
    with pytest.raises(InputError, match=r"'wall_s' looks like a running time.* --column"):
        series_in(table("loss,wall_s", ((0.5, at) for at in range(40))))


def test_times_that_could_be_hours_or_minutes_are_not_guessed():
    assert not series_in("time,rss_mib\n00:00,1\n00:05,2\n00:10,3\n")[0].times


@pytest.mark.parametrize("name", ["output_len", "completion_length", "prompt_len"])
def test_a_length_is_a_count_of_tokens(name):
    assert is_token_count(name)
