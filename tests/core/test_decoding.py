import gzip
import random

import pytest

from latmond.core.files import decode_text

WESTERN = ["time", "Temp (°C)", "µs", "€", "Größe", "±", "“x”", "\x1b[31m", "1\xa0234", "# coding: cp1252"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding):
    chance = random.Random(1)
    words = WESTERN if encoding == "cp1252" else [*WESTERN, "温度", "Температура", "🙂", "→"]
    for _ in range(300):
        header = ",".join(chance.sample(words, chance.randint(0, 4)))
        text = header + "\r\n1,2.5" * chance.choice([0, 1, 40, 900])
        assert decode_text(text.encode(encoding)) == text.replace("\r\n", "\n")


def test_big_endian_utf_16():
    assert decode_text("\ufeffµs\n1\n".encode("utf-16-be")) == "µs\n1\n"


@pytest.mark.parametrize(
    "data", [bytes(100), gzip.compress(b"1,2\n", mtime=0), random.Random(1).randbytes(4000)]
)
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match="is not text"):
        decode_text(data)
