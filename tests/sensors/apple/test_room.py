import pytest

from latmond.core.units import GIB
from latmond.sensors.apple.memory import protected_bytes


@pytest.mark.parametrize(("ram", "wired", "available"), [(16, 3.6, 1.6), (64, 6, 7.3)])
def test_what_is_still_available_at_critical_pressure_is_no_room(ram, wired, available):
    pages = {"wired": round(wired * GIB / 16384), "page_bytes": 16384}
    assert protected_bytes(ram * GIB, pages) / GIB == pytest.approx(available, abs=0.05)
