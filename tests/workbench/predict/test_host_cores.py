from types import SimpleNamespace

import pytest

from latmond.core.units import GIB
from latmond.workbench.predict import host


@pytest.mark.parametrize(("platform", "cores", "tflops"), [("darwin", 12, 1), ("linux", 16, 2)])
def test_a_mac_counts_no_efficiency_core_and_its_shared_matrix_unit_once(
    monkeypatch, platform, cores, tflops
):
    async def measure(*_):
        return [1e11, 1e12]

    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(host, "os", SimpleNamespace())
    monkeypatch.setattr(host, "sysctl", {"hw.perflevel0.physicalcpu": "12"}.get)
    monkeypatch.setattr(host.psutil, "cpu_count", lambda **_: 16)
    monkeypatch.setattr(host, "_measure", measure)
    device = host.measure_host({}, 64 * GIB, None)
    assert device.tflops == tflops
    assert f"8 of {cores} CPU cores" in device.note
