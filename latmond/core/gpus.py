"""Which GPU is gpu0 on Linux. Sensors and canaries must agree, so both ask here."""

import os
import re
from pathlib import Path
from typing import NamedTuple

AMD = 0x1002
INTEL = 0x8086
AMD_INTEGRATED = {
    0x1586: "Strix Halo",
    0x150E: "Strix Point",
    0x1114: "Krackan",
    0x15BF: "Phoenix",
    0x15C8: "Phoenix 2",
    0x1900: "Hawk Point",
    0x1901: "Hawk Point 2",
    0x1681: "Rembrandt",
    0x163F: "Van Gogh",
    0x1435: "Van Gogh",
    0x1636: "Renoir",
    0x1638: "Cezanne",
    0x164C: "Lucienne",
    0x15E7: "Barcelo",
}
_MAKERS = (AMD, INTEL, 0x10DE)
"""Others, such as a server's management chip or a virtual display, compute nothing."""


class Gpu(NamedTuple):
    name: str
    folder: Path
    """Its PCI function in sysfs."""
    address: str
    vendor: int
    device: int

    @property
    def borrows_ram(self) -> bool:
        """Whether it is an integrated GPU whose models may also use the host's memory."""
        return self.vendor == AMD and self.device in AMD_INTEGRATED


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(4096).decode(errors="replace")
    except OSError:
        return ""


def pci_identity(folder: Path) -> tuple[str, int, int] | None:
    """Address, vendor and device. Each is given in two places, so no one file can hide a card."""
    uevent = _text(folder / "uevent")
    ids = re.search(r"^PCI_ID=([0-9A-Fa-f]{4}):([0-9A-Fa-f]{4})$", uevent, re.MULTILINE) or re.fullmatch(
        r"0x([0-9a-f]{4})\s+0x([0-9a-f]{4})\s*", _text(folder / "vendor") + " " + _text(folder / "device")
    )
    slot = re.search(r"^PCI_SLOT_NAME=([0-9a-f:.]+)$", uevent, re.MULTILINE)
    address = slot[1] if slot else os.path.basename(os.path.realpath(folder))
    return (address, int(ids[1], 16), int(ids[2], 16)) if ids else None


def list_gpus(sysfs: Path) -> list[Gpu]:
    """AMD's integrated GPU first, so that plugging in a card does not rename it; then by PCI address."""
    found = []
    for card in sorted((sysfs / "class/drm").glob("card*")):
        identity = re.fullmatch(r"card\d+", card.name) and pci_identity(card / "device")
        if identity and identity[1] in _MAKERS:
            found.append(Gpu("", card / "device", *identity))
    found.sort(key=lambda gpu: (not gpu.borrows_ram, gpu.address))
    return [gpu._replace(name=f"gpu{index}") for index, gpu in enumerate(found)]
