"""Corrects the readings that claim work where there is none, and knows what clock a device can reach."""

from collections.abc import Mapping

from latmond.model.devices import SOC, DeviceKind, kind_of

AT_WORK_CORES = 0.05
"""An idle server uses none. One that feeds a GPU uses at least this."""
HARD_AT_WORK = 0.8
IDLE = 0.1
LOW_CLOCK = 0.45
"""Of the highest clock. A Strix Halo at its power or thermal limit keeps well over half."""
_IDLE_WATTS = {DeviceKind.GPU: 20, DeviceKind.SOC: 50}
"""An idle Strix Halo with a stuck gauge drew 12 W in its GPU and 42 W in all, against 120 W at work."""
_ONE_CORE = (0.85, 1.15)


def is_stuck(gpu: str, untimed: float, watts: Mapping[str, float], clock: tuple[float, float] | None) -> bool:
    """Two idle ROCm processes can hold the gauge and the clock at their top. Only the power tells."""
    meter = next((part for part in (gpu, SOC) if part in watts), None)
    held_high = not clock or clock[0] >= LOW_CLOCK * clock[1]
    return untimed > 1 and held_high and meter is not None and watts[meter] < _IDLE_WATTS[kind_of(meter)]


class SpinningCores:
    """Some versions of ROCm spin one core for good once they have used the GPU."""

    def __init__(self) -> None:
        self._spin: dict[str, float] = {}

    def without(
        self, cores: Mapping[str, float], users: Mapping[str, float], *, gpu_idle: bool
    ) -> dict[str, float]:
        """One steady core for each of a name's `users`, beside an idle GPU, is taken off from then on."""
        least, most = _ONE_CORE
        spin = {
            name: used
            for name, used in self._spin.items()
            if name in users and cores.get(name, used) >= least
        }
        if gpu_idle:
            spin |= {name: cores[name] for name in users if least <= cores.get(name, 0) <= most * users[name]}
        self._spin = spin
        left = {name: max(0.0, used - spin.get(name, 0)) for name, used in cores.items()}
        # The GPU works, and no process shows more than its spin, so it may be any of them.
        unclear = not gpu_idle and all(
            left.get(name, 0) < (most - 1 if name in spin else AT_WORK_CORES) for name in users
        )
        return dict(cores) if unclear else left
