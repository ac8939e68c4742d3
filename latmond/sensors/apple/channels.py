"""Which IOReport channels mean what, and the rows of a reply in base units."""

import re
import struct
from typing import NamedTuple

from latmond.children.supervisor import Message
from latmond.model.devices import CPU, FIRST_GPU, FIRST_NPU

DRAM = "dram"

_ENERGY, _PMP = "Energy Model", ("PMP", "PMP0", "PMP1")
_DIE = r"(DIE_\d+_|DIE\d+ )"
_GPU, _ANE, _DRAM = (rf"{_DIE}?{part}(\d+(_\d+)?)?" for part in ("GPU", "ANE", "DRAM"))
_GPU_STATES = rf"{_DIE}?GPUPH"
_LOWEST_TOP_HERTZ = 10**8
_JOULES = {"J": 1.0, "mJ": 1e-3, "uJ": 1e-6, "µJ": 1e-6, "nJ": 1e-9, "pJ": 1e-12}

_RAILS: dict[str, list[tuple[tuple[str, ...], str]]] = {
    CPU: [((_ENERGY,), "CPU Energy"), ((_ENERGY,), f"{_DIE}CPU Energy")],
    FIRST_GPU: [*(((_ENERGY,), name) for name in ("GPU Energy", f"{_DIE}GPU Energy", _GPU)), (_PMP, _GPU)],
    FIRST_NPU: [((_ENERGY,), _ANE), (_PMP, _ANE)],
    DRAM: [((_ENERGY,), _DRAM), (_PMP, _DRAM)],
}
"""Each device's energy channels, as groups and a name, best first. They overlap, so only one is used."""


def _rail_names(group: str) -> str:
    return "|".join(names for sources in _RAILS.values() for groups, names in sources if group in groups)


REQUEST: Message = {
    "groups": [
        [_ENERGY, None, _rail_names(_ENERGY)],
        *([group, "Energy Counters", _rail_names(group)] for group in _PMP),
        ["GPU Stats", "GPU Performance States", _GPU_STATES],
        ["SoC Stats", "Cluster Power States", _ANE],
    ],
    "table": ["AppleARMIODevice", "pmgr", "voltage-states9"],  # On `pmgr-child` from the M6 on.
}

Key = tuple[str, str]
States = tuple[tuple[str, int], ...]
"""The name of each state, and the ticks spent in it so far."""


class Energy(NamedTuple):
    joules: float | None
    """None for a sentinel or an unknown unit."""
    published: float | None
    """When the driver wrote it, on the clock of `Counters.awake`."""


class Counters(NamedTuple):
    """One reply from IOReport."""

    awake: float
    """Seconds since boot, without sleep."""
    asleep: float
    rails: dict[str, dict[Key, Energy]]
    """For each device, the channels that add up to it."""
    gpus: dict[Key, States]
    neural_clusters: dict[Key, States]
    gpu_clocks: list[int]
    """The hertz of each active state, in order."""


def parse_clocks(table: bytes) -> list[int]:
    """Pairs of hertz and voltage, of which the first stands for off. Nothing if it is not such a table."""
    if len(table) % 8:
        return []
    clocks = [hertz for hertz, _ in struct.iter_unpack("<II", table)]
    # The CPU's tables changed to kilohertz with the M4, and this one could follow.
    return clocks[1:] if clocks[:1] == [0] and max(clocks) >= _LOWEST_TOP_HERTZ else []


def parse_report(reply: Message) -> Counters:
    numerator, denominator = reply["timebase"]
    if numerator <= 0 or denominator <= 0:
        raise ValueError("the length of a clock tick is unknown")
    tick, ticks = numerator / denominator / 1e9, reply["absolute_time"]

    def select(groups: tuple[str, ...], names: str, field: str) -> dict[Key, Message]:
        found: dict[Key, Message] = {}
        for row in reply["channels"]:
            if row["group"] in groups and field in row and re.fullmatch(names, row["name"]):
                found.setdefault((row["group"], row["name"]), row)
        return found

    def energy(row: Message) -> Energy:
        scale, stamp = _JOULES.get(row["unit"].strip()), row["timestamp"]
        return Energy(
            row["value"] * scale if scale and row["value"] >= 0 else None,
            stamp * tick if stamp and stamp <= ticks else None,
        )

    def states(group: str, names: str) -> dict[Key, States]:
        rows = select((group,), names, "states")
        return {key: tuple((name.strip(), n) for name, n in row["states"]) for key, row in rows.items()}

    rails = {}
    for device, sources in _RAILS.items():
        if rows := next(filter(None, (select(*source, "value") for source in sources)), None):
            rails[device] = {key: energy(row) for key, row in rows.items()}
    return Counters(
        awake=ticks * tick,
        asleep=(reply["continuous_time"] - ticks) * tick,
        rails=rails,
        gpus=states("GPU Stats", _GPU_STATES),
        neural_clusters=states("SoC Stats", _ANE),
        gpu_clocks=parse_clocks(bytes.fromhex(reply["table"])),
    )
