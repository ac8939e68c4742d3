"""Which GPU backend this host gets when the owner names none."""

import os
import platform
import sys
from importlib import metadata
from pathlib import Path

from latmond.core.gpus import AMD, INTEL, list_gpus, pci_identity

_MLX_GPU_BUILDS = ("mlx-cuda", "mlx-cuda-12", "mlx-cuda-13")
_OTHER_GPU_NODES = ("/dev/nvidiactl", "/dev/dxg")
_SYSFS = Path("/sys")
_DISPLAY_CLASS = b"0x03"


def _installed(distribution: str) -> bool:
    try:
        metadata.distribution(distribution)
    except metadata.PackageNotFoundError:
        return False
    return True


def _is_gpu(function: Path) -> bool:
    try:
        display = (function / "class").read_bytes().startswith(_DISPLAY_CLASS)
    except OSError:
        return False
    return display and (identity := pci_identity(function)) is not None and identity[1] in (AMD, INTEL)


def has_linux_gpu(sysfs: Path = _SYSFS) -> bool:
    """The bus counts too, since at boot the daemon can start before the driver has."""
    return (
        bool(list_gpus(sysfs))
        or any(map(os.path.exists, _OTHER_GPU_NODES))
        or any(map(_is_gpu, sysfs.glob("bus/pci/devices/*")))
    )


def gpu_backend(sysfs: Path = _SYSFS) -> str | None:
    """Judged without importing a runtime. The worker finds out whether the GPU can really be used."""
    apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    if apple_silicon or any(map(_installed, _MLX_GPU_BUILDS)):
        return "mlx"
    return "vulkan" if sys.platform == "linux" and has_linux_gpu(sysfs) else None
