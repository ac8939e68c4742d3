import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.address import join_address, split_address
from latmond.core.text import clean
from latmond.core.units import format_duration, format_rate, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0.2", 0.2),
        ("200ms", 0.2),
        (" 5 S ", 5),
        ("1m30s", 90),
        (".5h", 1800),
        ("2 min", 120),
        ("5 seconds", 5),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "text", ["", "s", "5x", "-1", "nan", "inf", "1m30", "1,5s", "5s!", "1.2.3s", "5MiB", "1M"]
)
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="expected a duration"):
        parse_duration(text)


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("512MiB", 2**29), ("1.5 gb", 1.5e9)])
def test_sizes(text, size):
    assert parse_size(text) == size


def test_formats():
    assert [format_duration(s) for s in (0.00421, 0.9996, 90, 0)] == ["4.21 ms", "1000 ms", "1.5 min", "0 µs"]
    assert [format_size(size) for size in (0, 1023, 1.25 * 2**30)] == ["0 B", "1023 B", "1.25 GiB"]
    assert format_rate(3.19e10, "B") == "31.9 GB/s"


@given(st.floats(1e-5, 1e7))
def test_what_is_printed_reads_back(value):
    assert parse_duration(format_duration(value)) == pytest.approx(value, rel=0.006)
    assert parse_size(format_size(value * 1e5)) == pytest.approx(value * 1e5, rel=0.006)


@given(st.text("0123456789.mshiB :[]-e", max_size=12) | st.text())
def test_parsers_give_a_value_or_a_value_error(text):
    for parse in (parse_duration, parse_size):
        with contextlib.suppress(ValueError):
            assert parse(text) >= 0
    with contextlib.suppress(ValueError):
        assert split_address(join_address(*split_address(text))) == split_address(text)


@given(st.binary() | st.text(st.characters()))
def test_clean_text_is_one_short_printable_line(text):
    cleaned = clean(text)
    assert cleaned.isprintable()
    assert len(cleaned) <= 64
    assert clean(cleaned.encode()) == cleaned
