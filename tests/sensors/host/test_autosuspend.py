"""A synthetic card whose idle timer, like the kernel's, restarts at every use."""

import os

import pytest

from latmond.model.probes import Canary
from latmond.model.readings import Quantity, UnavailableError
from tests.support.engine import EngineHarness, probe, sample
from tests.support.strix_halo import GPU, NPU

CARD = "sys/devices/0000:03:00.0"


@pytest.fixture
def card(halo):
    halo.unplug(GPU)
    halo.pci(CARD, "drm/card0", "amdgpu", 0x1002, 0x744C)
    halo.files(CARD, gpu_busy_percent=0)
    halo.files(f"{CARD}/power", control="auto")
    return halo


@pytest.fixture
def uses(monkeypatch):
    """The files opened that the device itself must answer."""
    opened, real = [], os.open

    def note(path, *rest, **named):
        if any(part in str(path) for part in ("/gpu_", "_input", "_average", "/power_dpm")):
            opened.append(path)
        return real(path, *rest, **named)

    monkeypatch.setattr(os, "open", note)
    return opened


@pytest.mark.parametrize(("interval", "delay"), [(5, 5), (1, 5), (4.9, 5), (5, 30)])
@pytest.mark.parametrize(("name", "folder"), [("amdgpu", CARD), ("amdxdna", NPU)])
def test_sampling_lets_an_idle_device_fall_asleep(card, sensor, uses, name, folder, interval, delay):
    card.files(f"{folder}/power", control="auto", autosuspend_delay_ms=delay * 1000)
    card.files(f"{folder}/hwmon/hwmon2", temp1_input=40000)
    reader, last_use = sensor(card, name), 60
    for now in (turn * interval for turn in range(int(200 / interval))):
        asleep = now > last_use + delay + 1
        card.awake(folder, not asleep)
        uses.clear()
        reader.read(now)
        assert not (asleep and uses)
        last_use = max(last_use, now) if uses else last_use
    assert last_use <= 60 + delay + 1


def test_a_card_that_others_keep_awake_has_no_gaps_in_its_gauges(card, sensor, values):
    amdgpu, seen = sensor(card, "amdgpu"), []
    for now in range(0, 25, 5):
        card.files(CARD, gpu_busy_percent=now)
        seen.append(values(amdgpu.read(now))["DEVICE_BUSY", "gpu0"])
    assert seen == [0, 0, 0.1, 0.1, 0.2]


@pytest.mark.parametrize(
    ("folder", "files", "sleeps"),
    [
        ("power", {}, 1),
        ("power", {"runtime_status": "suspended"}, 1),
        ("power", {"control": "on"}, 0),
        ("power", {"runtime_status": "unsupported"}, 0),
        ("drm/card0/card0-DP-1", {"status": "connected", "dpms": "On"}, 0),
        ("drm/card0/card0-DP-1", {"status": "connected", "dpms": "Off"}, 1),
        ("drm/card0/card0-DP-1", {"status": "disconnected", "dpms": "On"}, 1),
        ("", {"uevent": "PCI_ID=10DE:28E0"}, 1),
    ],
)
def test_which_cards_may_sleep(card, sensor, values, folder, files, sleeps):
    card.files(f"{CARD}/{folder}", **files)
    assert values(sensor(card, "card_sleep").read(0)) == {("DEVICE_MAY_SLEEP", "gpu0"): sleeps}


def test_an_integrated_gpu_is_no_card_and_unplugging_a_card_is_no_fault(card, sensor):
    card.pci(GPU, "drm/card1", "amdgpu", 0x1002, 0x1586)
    card.pci("sys/devices/0000:00:02.0", "drm/card2", "i915", 0x8086, 0x7D55)
    watching = sensor(card, "card_sleep")
    assert len(watching.read(0).readings) == 1
    card.unplug(CARD)
    assert watching.read(5).readings == ()
    with pytest.raises(UnavailableError, match="no discrete GPU"):
        sensor(card, "card_sleep").read(0)


@pytest.mark.parametrize("default", [True, False])
def test_only_a_canary_that_the_owner_named_runs_on_a_card_that_may_sleep(default):
    bench, canary = EngineHarness(), Canary("decode", "vulkan", "gpu0", "decode", optional=default)
    bench.configure(plan={**bench.plan, canary: 5})
    bench.step(memory=sample((Quantity.DEVICE_MAY_SLEEP, 1, "gpu0"), (Quantity.DEVICE_AWAKE, 1, "gpu0")))
    assert bench.skips(canary) is default
    assert ("sleeps when it is idle" in bench.snapshot.left_out.get(canary.planned(), "")) is default
    bench.step(memory=sample((Quantity.DEVICE_MAY_SLEEP, 0, "gpu0")))
    assert not bench.skips(canary)
    bench.probe(canary, probe(0.004))
    bench.step(memory=sample((Quantity.DEVICE_MAY_SLEEP, 1, "gpu0")))
    assert bench.skips(canary) is default
    assert (bench.snapshot.canaries[-1].state == "paused") is default
