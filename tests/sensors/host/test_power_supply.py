import pytest

from latmond.model.readings import UnavailableError
from latmond.sensors.host.power_supply import PROFILE, PowerSupplySensor

BATTERY = {"BAT0/type": "Battery", "BAT0/status": "Discharging"}


def read(host, files):
    for name, text in files.items():
        host.write(f"sys/class/power_supply/{name}", f"{text}\n")
    return PowerSupplySensor(host.options()).read(0)


@pytest.mark.parametrize(
    ("files", "on_battery"),
    [
        (BATTERY | {"AC/type": "Mains", "AC/online": 0}, 1),
        # Under full load a battery can drain while it is plugged in.
        (BATTERY | {"AC/type": "Mains", "AC/online": 0, "usb/type": "USB", "usb/online": 1}, 0),
        (BATTERY, 1),
        (BATTERY | {"BAT0/status": "Not charging"}, 0),
    ],
)
def test_the_source(host, values, files, on_battery):
    assert values(read(host, files)) == {("ON_BATTERY",): on_battery, ("HAS_BATTERY",): 1}


@pytest.mark.parametrize("files", [{}, BATTERY | {"BAT0/scope": "Device"}, BATTERY | {"BAT0/status": "\0"}])
def test_no_battery_is_no_reading(host, files):
    with pytest.raises(UnavailableError):
        read(host, files)


def test_the_profile(host, values):
    host.write(f"sys/{PROFILE}", "low-power\n")
    assert values(read(host, {})) == {("DEVICE_POWER_MODE", "soc", "low-power"): 1}
