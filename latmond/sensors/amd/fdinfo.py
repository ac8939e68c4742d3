"""What /proc/PID/fdinfo/FD says of an open AMD GPU or NPU, as in the kernel's drm-usage-stats."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from latmond.core.units import GIB, KIB, MIB
from latmond.sensors.files import MAX_MEMORY_BYTES, read_head

_SIZES = {"": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}
_LINE = re.compile(r"^([\w-]+):[ \t]*(\S+)[ \t]*(\w*)[ \t]*$", re.MULTILINE | re.ASCII)
_PLACE = re.compile(rb"^mnt_id:\s+(?P<mount>\d+)\nino:\s+(?P<inode>\d{1,20})$", re.MULTILINE)
_NPU_DRIVERS = ("amdxdna_accel_driver", "amdxdna")
_GPU_ENGINES = ("drm-engine-gfx", "drm-engine-compute")


class DrmClient(NamedTuple):
    """One opening of a device, however many descriptors and processes share it."""

    address: str
    number: int
    memory: Mapping[str, int]
    """Bytes by pool."""
    engine_seconds: float | None
    """Summed over the engines that run models, which leaves out a GPU's video and copy engines."""


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) < 2**63 else None


def _memory(driver: str, sizes: Mapping[str, int]) -> dict[str, int]:
    if driver == "amdgpu":
        # Kernels give one size under up to three names. The last that is present counts.
        kinds, pools = ("total", "resident", "memory"), ("vram", "gtt")
        keys = ((pool, f"drm-{kind}-{pool}") for kind in kinds for pool in pools)
        return {pool: sizes[key] for pool, key in keys if key in sizes}
    # The heap is part of internal, and the generic total counts device buffers twice.
    parts = [size for key, size in sizes.items() if key.endswith(("-internal-alloc", "-external-alloc"))]
    if parts:
        return {"npu": sum(parts)}
    return {"npu": sizes["drm-total-memory"]} if "drm-total-memory" in sizes else {}


def parse_fdinfo(data: bytes) -> DrmClient | None:
    """None for any other kind of file. A bad line costs only its own value."""
    if b"drm-driver:" not in data:
        return None
    lines = _LINE.findall(data.decode("ascii", "replace"))
    words = {key: word for key, word, _ in lines}
    driver, number = words.get("drm-driver", ""), _number(words.get("drm-client-id", ""))
    if driver not in ("amdgpu", *_NPU_DRIVERS) or number is None or "drm-pdev" not in words:
        return None
    counts = [(key, count, unit) for key, word, unit in lines if (count := _number(word)) is not None]
    sizes = {key: count * _SIZES[unit] for key, count, unit in counts if unit in _SIZES}
    memory = _memory(driver, {key: size for key, size in sizes.items() if size <= MAX_MEMORY_BYTES})
    engines = _GPU_ENGINES if driver == "amdgpu" else "drm-engine-"
    times = [count for key, count, unit in counts if key.startswith(engines) and unit == "ns"]
    return DrmClient(words["drm-pdev"], number, memory, sum(times) / 1e9 if times else None)


def read_client(path: str) -> DrmClient | None:
    """Raises OSError."""
    return parse_fdinfo(read_head(path, 8 * KIB))


def accel_node(process: str, descriptor: str) -> str | None:
    """The accelerator that /proc/PID has open there, such as `accel0`. Older drivers tell nothing more."""
    with suppress(OSError):
        try:
            folder, _, node = os.readlink(f"{process}/fd/{descriptor}").rpartition("/")
        except PermissionError:
            return _node_by_inode(process, descriptor)
        return node if folder == "/dev/accel" else None
    return None


def _node_by_inode(process: str, descriptor: str) -> str | None:
    """CAP_SYS_PTRACE opens another user's fdinfo and root, but not the links in `fd`. Raises OSError."""
    folder = f"{process}/root/dev/accel"  # A container has nodes of its own.
    nodes = {name: os.lstat(f"{folder}/{name}") for name in os.listdir(folder)}
    opened = _PLACE.search(read_head(f"{process}/fdinfo/{descriptor}", KIB))
    for name, node in nodes.items():
        if opened and int(opened["inode"]) == node.st_ino:
            # An inode's number is unique only within its file system.
            mount = rb"^%b \d+ %d:%d " % (opened["mount"], os.major(node.st_dev), os.minor(node.st_dev))
            if re.search(mount, read_head(f"{process}/mountinfo", MIB), re.MULTILINE):
                return name
    return None
