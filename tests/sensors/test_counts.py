"""Naming the keys only saves `parse_counts` work. The profile in conftest.py seeds the examples."""

from hypothesis import given, settings
from hypothesis import strategies as st

from latmond.sensors.files import parse_counts

# Few, so that they repeat. Some are parts of others, or of a value or its unit.
KEYS = st.sampled_from(["file", "active_file", "file_dirty", "Active(file)", "kB", "1", "a"])
VALUES = st.sampled_from(["", "-1", "1.5", "file", str(2**63 - 1), str(2**63)]) | st.integers(0, 99).map(str)
LINES = st.tuples(
    st.sampled_from(["", "", " ", "\t", "\xff", "a "]),
    KEYS,
    st.sampled_from([" ", ": ", ":\t", ":"]),
    VALUES,
    st.sampled_from(["", "", " kB", "\r", " file 2"]),
).map("".join)


def values(data, keys, *named):
    try:
        counts = parse_counts(data, *named)
    except ValueError:
        counts = {}
    return {key: counts.get(key) for key in keys}


@settings(max_examples=150)
@given(st.lists(LINES, max_size=20), st.sampled_from(["", "\n"]), st.lists(KEYS, min_size=1, max_size=4))
def test_each_named_key_has_the_value_that_the_whole_file_gives(lines, end, keys):
    data = ("\n".join(lines) + end).encode("latin-1")
    assert values(data, keys, keys) == values(data, keys)


def test_the_last_good_line_of_a_key_wins():
    data = b"file 1\nactive_file 2\nfile: 3 kB\nfile x\nfile_dirty 4"
    assert values(data, ["file"], ["file"]) == values(data, ["file"]) == {"file": 3072}
