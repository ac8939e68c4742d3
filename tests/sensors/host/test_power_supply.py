import pytest

from latmond.model.readings import UnavailableError
from latmond.sensors.host.power_supply import PowerSupplySensor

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
    host.write("sys/firmware/acpi/platform_profile", "low-power\n")
    assert values(read(host, {})) == {("DEVICE_POWER_MODE", "soc", "low-power"): 1}


def test_modes_are_joined_and_outlast_a_failed_read(host, values):
    policy, controller = "sys/devices/system/cpu/cpufreq/policy0", "sys/class/ec_su_axb35/apu/power_mode"
    host.write(f"{policy}/scaling_governor", "powersave\n")
    host.write(f"{policy}/energy_performance_preference", "balance_power\n")
    host.write("sys/firmware/acpi/platform_profile", "balanced\n")
    sensor, seen = PowerSupplySensor(host.options()), []
    for mode in ("quiet\n", "", "performance\n"):
        host.write(controller, mode)
        seen.append({device: mode for _, device, mode in values(sensor.read(0))})
    modes = ("quiet", "quiet", "performance")
    assert seen == [{"cpu": "powersave/balance_power", "soc": f"balanced/{mode}"} for mode in modes]
