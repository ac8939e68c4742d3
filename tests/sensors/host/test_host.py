import errno

import pytest

from latmond.core.units import GIB, MIB
from latmond.model.readings import MemoryUse, UnavailableError
from latmond.sensors import files
from latmond.sensors.host.cpu import parse_cpu_model, parse_cpu_times
from latmond.sensors.host.memory import parse_meminfo
from tests.support.procfs import MODEL


def test_memory_use_includes_swap(host, sensor, values):
    sample = sensor(host, "memory").read(0)
    assert values(sample) == {
        ("MEMORY_TOTAL",): 32 * GIB,
        ("MEMORY_AVAILABLE",): 20 * GIB,
        ("MEMORY_ROOM",): 20 * GIB,
        ("SWAP_TOTAL",): 8 * GIB,
        ("SWAP_USED",): GIB,
    }
    assert sample.uses == (MemoryUse("host", 13 * GIB),)


@pytest.mark.parametrize("available", ["", "-1 kB", "lots", "5 MB", "9 kB", "18446744073709551615 kB"])
def test_unknown_or_impossible_available_memory_is_absent(host, sensor, values, available):
    host.write("proc/meminfo", f"MemTotal: 8 kB\nMemAvailable: {available}\nSwapTotal: 0 kB\nSwapFree: 0 kB")
    sample = sensor(host, "memory").read(0)
    assert values(sample) == {("MEMORY_TOTAL",): 8192, ("SWAP_TOTAL",): 0, ("SWAP_USED",): 0}
    assert not sample.uses


def test_more_free_swap_than_swap_is_rejected():
    assert parse_meminfo(b"SwapTotal: 4 kB\nSwapFree: 8 kB\n").swap_used is None


def test_swap_traffic_is_in_bytes_or_unavailable(host, sensor, values):
    swap = sensor(host, "swap")
    assert values(swap.read(0)) == {("SWAP_IN",): 16 * MIB, ("SWAP_OUT",): 64 * MIB}
    host.write("proc/vmstat", "pgpgin 9\n")
    with pytest.raises(UnavailableError, match="vmstat"):
        swap.read(1)


def test_cpu_is_busy_for_a_share_of_the_time_since_the_last_sample(host, sensor, values):
    cpu = sensor(host, "cpu")
    assert values(cpu.read(0)) == {("CPU_CORES",): 4, ("DEVICE_INFO", "cpu", MODEL, "", ""): 1}
    host.cpu(busy=115, idle=905)
    assert values(cpu.read(5))["DEVICE_BUSY", "cpu"] == 0.75


@pytest.mark.parametrize(("busy", "idle"), [(100, 900), (99, 950), (150, 899)])
def test_cpu_times_that_stand_still_or_go_back_give_no_share(host, sensor, values, busy, idle):
    cpu = sensor(host, "cpu")
    cpu.read(0)
    host.cpu(busy, idle)
    assert ("DEVICE_BUSY", "cpu") not in values(cpu.read(5))
    host.cpu(busy + 1, idle + 1)
    assert values(cpu.read(10))["DEVICE_BUSY", "cpu"] == 0.5


def test_waiting_for_io_is_idle_and_guests_are_not_counted_twice():
    assert parse_cpu_times(b"cpu  1 2 4 8 16 32 64 128 256 512\ncpu0 1\n") == (231, 24, 1)


def test_an_arm_board_names_its_cpu():
    info = b"processor\t: 0\nCPU part\t: 0xd0b\n\nModel\t\t: Raspberry Pi 5\n"
    assert parse_cpu_model(info) == "Raspberry Pi 5"


def test_pressure_has_totals_at_once_and_shares_from_the_second_sample(host, sensor, values):
    sensors = [sensor(host, f"{resource}_pressure") for resource in ("cpu", "memory", "io")]

    def read(now):
        return {key: value for each in sensors for key, value in values(each.read(now)).items()}

    assert read(0) == {
        ("PRESSURE_STALLED", "cpu", "some"): 12,
        ("PRESSURE_STALLED", "memory", "some"): 2,
        ("PRESSURE_STALLED", "memory", "full"): 1,
        ("PRESSURE_STALLED", "io", "some"): 6,
        ("PRESSURE_STALLED", "io", "full"): 4,
    }
    host.pressure("cpu", 13)
    host.pressure("memory", 6.1, 1)
    host.pressure("io", 1, 1)
    shares = {key[1]: value for key, value in read(4).items() if key[0] == "PRESSURE_RATIO"}
    assert shares == {"cpu": 0.25, "memory": 1}


@pytest.mark.parametrize(
    ("code", "raised"),
    [(errno.ENOENT, UnavailableError), (errno.EOPNOTSUPP, UnavailableError), (errno.EIO, OSError)],
)
def test_a_kernel_without_pressure_stalls_is_no_fault(host, sensor, monkeypatch, code, raised):
    def fail(path, limit):
        raise OSError(code, "refused", str(path))

    monkeypatch.setattr(files, "read_head", fail)
    with pytest.raises(raised, match="proc/pressure"):
        sensor(host, "cpu_pressure").read(0)
