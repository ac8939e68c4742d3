"""How far llama-server's caches may grow, by its options and its model."""

import itertools
import os
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress

from latmond.core.units import KIB, MIB
from latmond.sensors.files import MAX_MEMORY_BYTES, read_head

PROGRAM = b"llama-server"
_OPTIONS = {
    b"LLAMA_ARG_MODEL": (b"-m", b"--model"),
    b"LLAMA_ARG_HF_REPO": (b"-hf", b"-hfr", b"--hf-repo"),
    b"LLAMA_ARG_MODEL_URL": (b"-mu", b"--model-url"),
    b"LLAMA_ARG_DOCKER_REPO": (b"-dr", b"--docker-repo"),
    b"LLAMA_ARG_CACHE_RAM": (b"-cram", b"--cache-ram"),
    b"LLAMA_ARG_CTX_CHECKPOINTS": (b"-ctxcp", b"--ctx-checkpoints", b"--swa-checkpoints"),
    b"LLAMA_ARG_N_PARALLEL": (b"-np", b"--parallel"),
}
_VARIABLES = {flag: variable for variable, flags in _OPTIONS.items() for flag in flags}
_MODEL_SOURCES = tuple(_OPTIONS)[:4]
_CACHE_MIB, _CHECKPOINTS, _SLOTS = 8192, 32, 4
"""llama-server's defaults."""
_GGUF_NUMBER = re.compile(rb"\0[a-z0-9_-]+\.([a-z_.]+)[\x04\x05]\0\0\0(....)", re.DOTALL)
"""A key that follows the model's family, and its 32-bit value."""


def cache_bytes(arguments: Sequence[bytes], environment: Sequence[bytes], folder: bytes) -> int | None:
    """Its prompt cache and checkpoints when full. None if it has no bound, or no model, as a router.

    `folder` is its working directory.
    """
    options = dict(entry.partition(b"=")[::2] for entry in environment)
    for flag, value in itertools.pairwise(arguments):
        if variable := _VARIABLES.get(flag.replace(b"_", b"-")):
            options[variable] = value
    try:
        cache = int(options.get(b"LLAMA_ARG_CACHE_RAM", _CACHE_MIB))
        checkpoints = max(int(options.get(b"LLAMA_ARG_CTX_CHECKPOINTS", _CHECKPOINTS)), 0)
        slots = int(options.get(b"LLAMA_ARG_N_PARALLEL", _SLOTS))
    except ValueError:
        return None
    if cache < 0 or options.keys().isdisjoint(_MODEL_SOURCES):
        return None
    model = _read_shape(os.path.join(folder, options.get(b"LLAMA_ARG_MODEL", b"")))
    size = cache * MIB + checkpoints * (slots if slots > 0 else _SLOTS) * _checkpoint_bytes(model)
    return size if size <= MAX_MEMORY_BYTES else None


def _read_shape(path: bytes) -> dict[bytes, int]:
    """A GGUF file has its shape at its start, before its vocabulary."""
    with suppress(OSError):
        if os.path.isfile(path) and (head := read_head(os.fsdecode(path), 64 * KIB)).startswith(b"GGUF"):
            return {key: struct.unpack("<I", value)[0] for key, value in _GGUF_NUMBER.findall(head)}
    return {}


def _checkpoint_bytes(shape: Mapping[bytes, int]) -> int:
    """Only a sliding window or a recurrent state needs checkpoints. At most, every layer has one."""
    heads = shape.get(b"attention.head_count") or 1
    width = shape.get(b"attention.key_length") or shape.get(b"embedding_length", 0) // heads
    token = 2 * 2 * width * shape.get(b"attention.head_count_kv", heads)  # A key and a value, in 16 bits.
    columns = shape.get(b"ssm.state_size", 0) + 2 * shape.get(b"ssm.conv_kernel", 0)
    recurrent = 4 * shape.get(b"ssm.inner_size", 0) * columns
    return shape.get(b"block_count", 0) * (token * shape.get(b"attention.sliding_window", 0) + recurrent)
