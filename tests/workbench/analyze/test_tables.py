"""Synthetic tables, built from the layouts that Grafana, spreadsheets and the tools document."""

import contextlib
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.errors import InputError
from latmond.core.units import MIB
from latmond.workbench.analyze.series import read
from latmond.workbench.analyze.series.model import DateOrder, Decimal, Hints, SeriesKind
from latmond.workbench.analyze.series.read import read_series
from tests.support.series import series_in, values_in

NOON = datetime(2025, 3, 14, 12, tzinfo=UTC).timestamp()
CLEAN = "Time,latency (ms)\n2025-03-14 12:00:00,12.5\n2025-03-14 12:00:05,950\n2025-03-14 12:00:10,1200.25\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
IN_CELLS = CLEAN.replace(" (ms)", "").replace("12.5", "12500 µs").replace("950", "950 ms")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def stamped(*stamps):
    return "time\tlatency_ms\n" + "".join(map("{}\t{}\n".format, stamps, (12.5, 950, 1200.25)))


SAME = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "CR": CLEAN.replace("\n", "\r"),
    "sep": "\ufeffsep=;\n" + CLEAN.replace(",", ";"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": GERMAN,
    "grouped with points": GERMAN.replace("1200", "1.200"),
    "grouped with spaces": GERMAN.replace("1200", "1\u00a0200"),
    "grouped with commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "units in cells": IN_CELLS.replace("1200.25", "1.20025 s"),
    "titles": "Latency report\nExported,2025-03-15\nRows,3\n\n" + CLEAN,
    "a row of units": CLEAN.replace(" (ms)", "\n,ms"),
    "commented header": "# " + CLEAN,
    "totals": CLEAN + "Total,2162.75\n,\n",
    "newest first": HEADER + "".join(reversed(ROWS)),
    "repeated header": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "empty cells": CLEAN + "2025-03-14 12:00:15,\n2025-03-14 12:00:20,#N/A\n2025-03-14 12:00:25,NaN\n",
    "a note over two lines": CLEAN.replace("\n", ',"a\n""b"", 1"\n'),
    "cut short": CLEAN + "2025-03-14 12",
    "date and time apart": CLEAN.replace("Time", "Date,Time").replace("14 ", "14,"),
    "Unix seconds": stamped(NOON, NOON + 5, NOON + 10),
    "Unix milliseconds": stamped(*(int(NOON + s) * 1000 for s in (0, 5, 10))),
    "serial dates": stamped(*(45730.5 + s / 86400 for s in (0, 5, 10))),
    "zones": stamped("2025-03-14T13:00:00+01:00", "2025-03-14T12:00:05Z", "2025-03-14T06:30:10-0530"),
    "American": stamped(*(f"3/14/2025 12:00:{s:02} PM" for s in (0, 5, 10))),
    "day first": stamped(*(f"14.03.25 12:00:{s:02}" for s in (0, 5, 10))),
    "plain date": stamped(*(f"Fri Mar 14 12:00:{s:02} UTC 2025" for s in (0, 5, 10))),
    "plain date in Berlin": stamped(*(f"Fri Mar 14 13:00:{s:02} CET 2025" for s in (0, 5, 10))),
    "GNU date": stamped(*(f"Fri 14 Mar 2025 05:00:{s:02} AM PDT" for s in (0, 5, 10))),
    "JavaScript": stamped(*(f"Fri Mar 14 2025 13:00:{s:02} GMT+0100 (CET)" for s in (0, 5, 10))),
    "Go": stamped(*(f"2025-03-14 13:00:{s:02} +0100 CET" for s in (0, 5, 10))),
    "access log": stamped(*(f"14/Mar/2025:12:00:{s:02} +0000" for s in (0, 5, 10))),
    "digits": stamped(*(f"202503141200{s:02}" for s in (0, 5, 10))),
    "digits with milliseconds": stamped(*(f"202503141200{s:02}000" for s in (0, 5, 10))),
    "digits apart": CLEAN.replace("Time", "Date,Time").replace("2025-03-14 12:00:", "20250314,1200"),
    "digits in a file name": stamped(*(f"20250314_1200{s:02}" for s in (0, 5, 10))),
    "dashes in a file name": stamped(*(f"2025-03-14_12-00-{s:02}" for s in (0, 5, 10))),
    "Windows-1252": IN_CELLS.replace("1200.25", "1.20025 s").encode("cp1252"),
    "a long prompt": CLEAN.replace("\n", ',"' + "a, b " * 40_000 + '"\n').replace("a, b " * 40_000, "p", 1),
    "a prompt of many lines": HEADER.replace("\n", ",p\n")
    + "".join(ROWS).replace("\n", ',"' + "a\n" * 3000 + '"\n'),
    "semicolons in a note": HEADER.replace("\n", ",note\n") + "".join(ROWS).replace("\n", ",a; b | c\n"),
    "month names": stamped(*(f"14 Mar 2025 12:00:{s:02}" for s in (0, 5, 10))),
}


@pytest.mark.parametrize("name", SAME)
def test_every_spelling_reads_the_same(name):
    (series,) = series_in(SAME[name])
    assert list(series.values) == pytest.approx([0.0125, 0.95, 1.20025])
    assert (series.kind, series.dated, list(series.times)) == ("latency", True, [NOON, NOON + 5, NOON + 10])


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n2\n3\n",
        "1.5 2 3",
        "1.5, 2, 3\n",
        "[1.5, 2, null, 3]",
        "x\n1,5\n2\n3,0\n",
        "A title,\n,\n1,1.5\n2,2\n3,3\n",
        "1 1.5\n2 2\n3 3\n",
        "\uff11.5\n2\n3\n",
        "99th percentile\n1.5\n2\n3\n",
        "run,took\n1,1.5\n2,2\n3,3\n",
    ],
)
def test_bare_numbers(text):
    assert [list(series.values) for series in series_in(text, unit="s")] == [[1.5, 2, 3]]


@pytest.mark.parametrize(
    ("name", "kind", "value"),
    [
        ("latency_ms", "latency", 4e-3),
        ("responseTimeMs", "latency", 4e-3),
        ("min latency [us]", "latency", 4e-6),
        ("ms/token", "latency", 4e-3),
        ("ms_per_token", "latency", 4e-3),
        ("time_s", "latency", 4),
        ("tokens_per_second", "throughput", 0.25),
        ("speed (tok/s)", "throughput", 0.25),
        ("memory.used [MiB]", "memory", 4 * MIB),
        ("rss_mb", "memory", 4e6),
        ('heap_bytes{pool="ms"}', "memory", 4),
    ],
)
def test_units_in_names(name, kind, value):
    (series,) = series_in(f"{name}\n4\n4\n")
    assert (series.kind, series.values[0]) == (kind, pytest.approx(value))


def test_two_points_group_thousands():
    assert values_in("rss_bytes\n1.234\n4.870.963\n") == {"rss_bytes": [1234, 4870963]}


def test_a_legacy_micro_sign_is_not_read_as_seconds():
    assert series_in("latency (µs)\n4\n".encode("cp1252"))[0].values[0] == pytest.approx(4e-6)


@pytest.mark.parametrize(
    ("text", "message", "cure", "values"),
    [
        ("1\n2\n", "pass --unit", {"unit": "s"}, [1, 2]),
        ("1\n2\n", "pass --unit", {"kind": SeriesKind.LATENCY}, [1, 2]),
        ("RAM Used\n1\n2\n", "unit of 'RAM Used'; pass --unit", {"unit": "KiB"}, [1024, 2048]),
        ("rss_bytes\n1,250\n", "line 2: '1,250' .* --decimal", {"decimal": Decimal.COMMA}, [1.25]),
        ('rss_bytes\n"1,250"\n', "--decimal", {"decimal": Decimal.POINT}, [1250]),
        ("rss_bytes\n950\n1.020\n", "line 3: '1.020' .* --decimal", {"decimal": Decimal.COMMA}, [950, 1020]),
        ("12,5\n11,25\n", "pass --unit", {"decimal": Decimal.COMMA, "unit": "s"}, [12.5, 11.25]),
        ("day,a_s\n1/2/2025,1\n2/1/2025,2\n", "--dates", {"dates": DateOrder.DAY_FIRST}, [2, 1]),
        ("day,a_s\n1/2/2025,1\n2/1/2025,2\n", "--dates", {"dates": DateOrder.MONTH_FIRST}, [1, 2]),
        ("0 %, 2 B, 9 B\n0 %, 3 B, 9 B\n", "pick with --column", {"columns": ["2"]}, [2, 3]),
        ("t,a_s\n" + "".join(f"{i % 20},1\n" for i in range(40)), "starts again", {"interval": 1}, [1] * 40),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(text, message, cure, values):
    with pytest.raises(InputError, match=message):
        series_in(text)
    assert [list(series.values) for series in series_in(text, **cure)] == [values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "holds no numbers"),
        (b"PK\3\4\0\0", "is not text"),
        (CLEAN.replace("12.5", "about 12"), "line 2: 'about 12' is not a number"),
        ("latency_ms\nabout 12\n13\n14\n", "line 2: 'about 12' is not a number"),
        (CLEAN.replace("14 12:00:05", "34 12:00:05"), "line 3: .* is not a date"),
        (CLEAN.replace("12:00:05", "25:00:05"), "line 3: .* is not a date"),
        (CLEAN.replace("12:00:05", "12:60:05"), "line 3: .* is not a date"),
        (CLEAN.replace("12:00:05", "12:00:75"), "line 3: .* is not a date"),
        ("a,b\n1 s,oops\n2 s,2 s\n3 s,3 s\n", "line 2: 'oops' is not a number"),
        (CLEAN.replace("950", '"950'), "line 3 opens a quote"),
        (IN_CELLS, "line 4: '1200.25' does not fit"),
        (CLEAN.replace("950", "950,1"), "line 3 has 3 values, but the header names 2"),
        ("timestamp, power.draw [W]\n2025/03/14 12:00:00.100, 22.89 W\n", "no usable column"),
        ("disk (MiB/s),cpu_seconds_total\n1,2\n", "no usable column"),
        ("a_ms\n-1\n-1\n", "no usable number"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        series_in(text)


def test_grafana_frames_follow_one_another():
    text = '"Time","{disk=""a""}"\r\n1741953600000,1 s\r\n\r\n"Time","b","c"\r\n1741953600000,2 s,3 KiB'
    assert values_in(text) == {'{disk="a"}': [1], "b": [2], "c": [3072]}


def test_nvidia_smi_gives_a_series_for_each_gpu():
    rows = (
        f"2025/03/14 12:00:0{s}.00{gpu}, {gpu}, [N/A], 60, {s + gpu} MiB\n" for s in (1, 2) for gpu in (0, 1)
    )
    text = "timestamp, index, fan.speed [%], temperature.memory, memory.used [MiB]\n" + "".join(rows)
    assert values_in(text) == {
        'memory.used [MiB]{index="0"}': [MIB, 2 * MIB],
        'memory.used [MiB]{index="1"}': [2 * MIB, 3 * MIB],
    }


def test_columns_can_be_chosen_and_split():
    text = "at,zone,a_ms,b_ms\n1,7,1,2\n1,8,3,4\n2,7,5,6\n"
    found = series_in(text, columns=["B_MS"], split_by=["zone"], time_column="at")
    assert [(s.name, list(s.times)) for s in found] == [('b_ms{zone="7"}', [1, 2]), ('b_ms{zone="8"}', [1])]


def test_the_unit_option_does_not_overrule_several_names():
    assert values_in("a_ms,b_s\n1,1\n", unit="ms") == {"a_ms": [0.001], "b_s": [1]}


def test_a_bad_column_costs_no_other():
    found, problems = read_series(b"a_ms,b_ms\n1,1\n2,oops\n3,3\n", Hints())
    assert ([series.name for series in found], len(problems)) == (["a_ms"], 1)


def test_times_of_day_run_across_midnight():
    assert list(series_in(stamped("23:59:55", "00:00:00", "00:00:05"))[0].times) == [86395, 86400, 86405]


def test_an_interval_keeps_the_oldest_first():
    (series,) = series_in(SAME["newest first"], interval=2)
    assert (series.values[0], list(series.times)) == (0.0125, [0, 2, 4])


def test_mprof():
    text = "CMDLINE a.py\nMEM 1.5 1741953600.1\nCHLD 0 9 1741953600.1\nCMDLINE a.py\nMEM 2 1741953700\nMEM 3"
    assert values_in(text) == {"a.py": [1.5 * MIB], "a.py (2)": [2 * MIB]}


@pytest.mark.parametrize(
    "text",
    [
        "# Elapsed time   CPU (%)     Real (MB)   Virtual (MB)\n  0.0  9.0  1.0  2.0\nProcess finished\n",
        "elapsed_time,nproc,cpu,mem_real,mem_virtual\n0.0,1,9,1.0,2.0\n0.1,1,9,1.0,2.0\nProcess finished\n",
    ],
)
def test_psrecord_means_mebibytes(text):
    assert [(series.values[0], series.times[0]) for series in series_in(text)] == [(MIB, 0), (2 * MIB, 0)]


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("CMDLINE a.py\n", "MEM 300.000000 174195360{}.0000\n"),
        ("# Elapsed time   CPU (%)     Real (MB)   Virtual (MB)\n", "  {}.000  9.000  300.000  300.000\n"),
    ],
)
def test_a_profiler_s_log_may_end_anywhere(head, row):
    for end in range(len(row)):
        for series in series_in(head + row.format(1) + row.format(2) + row.format(3)[:end]):
            assert set(series.values) == {300 * MIB}
            assert [at % 100 for at in series.times] in ([1, 2], [1, 2, 3])
    assert len(series_in(head + row.format(1) + row.format(2).rstrip())[0].values) == 2
    with pytest.raises(InputError, match="line 2: expected"):
        series_in(head + row.format(1)[:12] + "\n" + row.format(2))


def test_unavailable_memory_is_not_free():
    found = series_in("MemAvailable_bytes,memfree_bytes,unavailable_bytes\n1,2,3\n")
    assert [series.free for series in found] == [True, True, False]


def test_llama_bench_csv_is_grouped_by_test():
    rows = [("512", "0", "02", "3"), ("0", "128", "03", "9"), ("512", "0", "01", "2")]
    text = "n_prompt,n_gen,test_time,avg_ns\n" + "".join(
        '"{}","{}","2025-03-14T12:00:{}Z","{}000000000"\n'.format(*row) for row in rows
    )
    assert values_in(text) == {"pp512": [2, 3], "tg128": [9]}
    assert values_in(text.upper().replace("_", " ")) == {"pp512": [2, 3], "tg128": [9]}


def test_limits(monkeypatch, tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(read.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 128 MiB"):
        read.load(str(tmp_path / "big"))
    with pytest.raises(InputError, match="line longer than 1 MiB"):
        series_in("1 " * MIB)
    with pytest.raises(InputError, match="more than 1000 columns"):
        series_in(("1," * 1001 + "\n") * 2)
    monkeypatch.setattr(read, "MAX_SAMPLES", 2)
    with pytest.raises(InputError, match="more than 2 samples"):
        series_in("[1, 2, 3]")


@given(st.lists(st.integers(1, 10**9), min_size=2, max_size=30), st.sampled_from(";\t|"), st.booleans())
def test_what_a_spreadsheet_writes_reads_back(cents, separator, german):
    cells = (f"{each / 100:,.2f}".translate(str.maketrans(",.", ".,") if german else {}) for each in cents)
    text = f"run{separator}took_s\n" + "".join(f"{at}{separator}{cell}\n" for at, cell in enumerate(cells))
    assert values_in(text) == {"took_s": [each / 100 for each in cents]}


PIECES = [
    *',;\t" \n\n\n#[]{}-.',
    "1",
    "2.5",
    "1e999",
    "ms",
    "time",
    "MEM ",
    "sep=",
    "1/2/2025",
    "12:00",
    "nan",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40), st.sampled_from(["", "time,a_ms\n", CLEAN]))
def test_any_text_gives_series_or_an_input_error(pieces, start):
    with contextlib.suppress(InputError):
        for series in series_in(start + "".join(pieces), unit="ms"):
            assert 0 <= min(series.values) <= max(series.values) < 1e30
            assert not series.times or list(series.times) == sorted(series.times)
