"""The files of this very process, as Linux tells them."""

import mmap
import sys

import pytest

from latmond.core.units import GIB
from latmond.sensors.host.loading import mapped_files, named_files, opened_files, total_size

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
SELF = "/proc/self"


def sparse(path, size=GIB):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_a_file_counts_if_it_is_open_for_reading_only(tmp_path):
    with sparse(tmp_path / "model").open("rb"), sparse(tmp_path / "output", 2 * GIB).open("ab"):
        assert total_size(SELF, opened_files(SELF)) == GIB


def test_a_mapped_file_counts_and_a_program_does_not(tmp_path):
    with sparse(tmp_path / "a model").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
        found = mapped_files(SELF)
    assert str(tmp_path / "a model") in found
    assert not [path for path in found if ".so" in path]


def test_a_command_line_names_a_model_by_its_folder_or_one_shard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors", "other.bin"):
        sparse(tmp_path / name)
    for words in (
        [b"serve", bytes(tmp_path)],
        [b"--model=m-00002-of-00002.safetensors", b"-c", b"\xff" * 9999],
    ):
        assert total_size(SELF, named_files([b"other.bin", *words])) == 2 * GIB
