"""Answers for the host as a whole: `{"read": SOURCE}` gives `{"value": ...}`."""

from collections.abc import Callable
from typing import Any

from latmond.children.child import answering
from latmond.sensors.apple.libsystem import LibSystem, libsystem

_SOURCES: dict[str, Callable[[LibSystem], object]] = {
    "memory_size": lambda system: system.number("hw.memsize"),
    "pages": LibSystem.pages,
    "swap": LibSystem.swap,
    "memory_pressure": lambda system: system.number("kern.memorystatus_vm_pressure_level"),
    "dark_wake": lambda system: system.number("vm.darkwake_mode"),
    "wired_limit": lambda system: system.number("iogpu.wired_limit_mb"),
    "thermal_pressure": lambda system: system.state("com.apple.system.thermalpressurelevel"),
    "power_source": lambda system: system.state("com.apple.system.powersources.timeremaining"),
    "low_power": lambda system: system.state("com.apple.system.lowpowermode"),
    "high_power": lambda system: system.state("com.apple.system.highpowermode"),
}


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    return {"value": _SOURCES[request["read"]](libsystem())}
