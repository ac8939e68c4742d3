import os

import gguf
import pytest

from latmond.core.units import GIB, MIB
from latmond.sensors.processes.llama_cpp import cache_bytes


def bound(line, environment="", folder="/nowhere"):
    return cache_bytes(
        f"llama-server {line}".encode().split(), environment.encode().split(), os.fsencode(folder)
    )


@pytest.mark.parametrize(
    ("line", "environment", "size"),
    [
        ("-m a.gguf", "", 8 * GIB),
        ("-hf a/b --cache-ram 100", "", 100 * MIB),
        ("--model a -cram 0", "LLAMA_ARG_CACHE_RAM=5", 0),
        ("--model a --cache_ram 1 --cache_ram 2", "", 2 * MIB),
        ("", "LLAMA_ARG_MODEL=a LLAMA_ARG_CACHE_RAM=5 EMPTY", 5 * MIB),
        ("-m a -cram -1", "", None),
        ("-m a -cram lots", "", None),
        (f"-m a -cram {10**30}", "", None),
        ("--models-dir models", "", None),
    ],
)
def test_the_prompt_cache_follows_the_options(line, environment, size):
    assert bound(line, environment) == size


@pytest.mark.parametrize(
    ("fields", "mib"),
    [
        ({}, 0),
        ({"attention.sliding_window": 1024}, 40),
        ({"ssm.state_size": 120, "ssm.conv_kernel": 4, "ssm.inner_size": 4096}, 20),
    ],
)
def test_only_models_that_need_checkpoints_have_them(tmp_path, fields, mib):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "gemma3")
    shape = {"block_count": 10, "embedding_length": 2048, "attention.head_count": 8}
    for key, value in (shape | {"attention.head_count_kv": 4} | fields).items():
        writer.add_uint32(f"gemma3.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert bound("-m a.gguf -cram 0 -np 2 -ctxcp 3", folder=tmp_path) == 6 * mib * MIB
    assert bound("-m a.gguf -cram 0 -np -1", folder=tmp_path) == 128 * mib * MIB


def test_a_model_that_is_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "a")
    assert bound("-m a", folder=tmp_path) == 8 * GIB


def test_what_it_reserved_at_rest_counts_and_a_loading_model_does_not(host, sensor):
    host.process(50, "llama-server", ["/opt/llama-server", "-m", "a"])
    host.write("proc/50/environ", "LLAMA_ARG_CACHE_RAM=1024\0")
    processes, found = sensor(host, "processes"), []
    for now, (anonymous, untouched) in enumerate([(1, 21), (10, 12), (20, 2), (20, 2), (21, 1), (21, 1)]):
        host.process(50, "llama-server", ["/opt/llama-server", "-m", "a"], rss=anonymous * GIB)
        host.status(50, anonymous=anonymous * GIB, untouched=untouched * GIB)
        found += [use.cache_bytes / GIB for use in processes.read(now).uses if use.process == "llama-server"]
    assert found[2:] == [3, 3, 3, 3]
