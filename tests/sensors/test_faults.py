"""Missing and corrupt input: each file costs only its own readings, and never changes a value."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import MIB
from latmond.model.readings import UnavailableError
from latmond.sensors.files import PAGE_BYTES, parse_count, parse_counts, read_required
from latmond.sensors.host.cgroup import parse_cgroup_paths, parse_cpu_max
from latmond.sensors.host.cpu import parse_cpu_times
from latmond.sensors.host.memory import parse_meminfo
from latmond.sensors.host.pressure import parse_pressure
from latmond.sensors.processes.table import parse_stat
from latmond.sensors.registry import build_sensors
from tests.support.procfs import stat_line

# For each file, words of which every reading that goes with it must hold one. Other files cost nothing.
COSTS = {
    "proc/meminfo": ("MEMORY_TOTAL", "MEMORY_AVAILABLE", "MEMORY_ROOM", "SWAP_TOTAL", "SWAP_USED"),
    "proc/vmstat": ("SWAP_IN", "SWAP_OUT"),
    "proc/stat": ("CPU_CORES", "DEVICE_INFO"),
    "proc/cpuinfo": ("DEVICE_INFO",),
    "pressure/cpu": ("STALLED cpu", "RATIO cpu"),
    "pressure/memory": ("STALLED memory", "RATIO memory"),
    "pressure/io": ("STALLED io", "RATIO io"),
    "self/cgroup": ("CGROUP_", "THROTTLED ollama", "ROOM ollama"),
    "1/stat": ("systemd",),
    "40/stat": ("kworker",),
    "700/stat": ("ollama",),
    "700/cgroup": ("THROTTLED ollama", "ROOM ollama"),
    "900/stat": ("train.py",),
    "900/cmdline": ("train.py",),
    **dict.fromkeys(
        ("latmond.service/memory.max", "latmond.service/memory.limit_in_bytes"), ("CGROUP_MEMORY",)
    ),
    **{
        f"latmond.service/memory.{name}": ("CGROUP_MEMORY_USED",)
        for name in ("current", "usage_in_bytes", "stat")
    },
    **{f"latmond.service/cpu.{name}": ("CGROUP_CPU",) for name in ("max", "cfs_quota_us", "cfs_period_us")},
    **{
        f"ollama.service/memory.{name}": ("ROOM ollama",)
        for name in ("max", "limit_in_bytes", "current", "usage_in_bytes", "stat")
    },
    "latmond.service/cpu.stat": ("CGROUP_CPU_THROTTLED",),
    **{
        f"ollama.service/cpu.{name}": ("THROTTLED ollama",)
        for name in ("max", "cfs_quota_us", "cfs_period_us", "stat")
    },
}


@pytest.mark.parametrize("content", [None, b"", b"\xff\x00) -7 nan\n:"], ids=["missing", "empty", "garbage"])
def test_a_bad_file_removes_only_its_own_readings(any_host, values, content):
    def everything(path=None):
        found, faults = {}, []
        for sensor in build_sensors(any_host.options(), "linux"):
            try:
                if sensor.name != "daemon":
                    sensor.read(0)
                    found |= values(sensor.read(5))
            except (OSError, ValueError) as error:
                faults.append(str(error))
            except UnavailableError:
                pass
        assert all(str(path) in fault for fault in faults)
        return {" ".join(key): value for key, value in found.items()}

    any_host.end(701)
    any_host.memory(swap_used=8 * 1024 * MIB)  # Free swap would be part of a cgroup's room.
    whole = everything()
    for path in sorted(filter(lambda path: path.is_file(), any_host.root.rglob("*"))):
        original = path.read_bytes()
        path.unlink()
        if content is not None:
            path.write_bytes(content)
        left = everything(path)
        path.write_bytes(original)
        words = COSTS.get(f"{path.parent.name}/{path.name}", ())
        lost = whole.keys() - left.keys()
        assert bool(lost) == bool(words), path
        assert all(any(word in key for word in words) for key in lost), path
        assert all(whole[key] == value for key, value in left.items() if "python3" not in key), path


def test_an_endless_file_is_refused_by_name():
    with pytest.raises(ValueError, match=f"/dev/zero: larger than {MIB}"):
        read_required("/dev/zero", parse_counts)


def test_an_error_while_reading_names_the_file(tmp_path):
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        read_required(tmp_path, parse_count)


@pytest.mark.parametrize("data", [b"-1", b"1_0", b"1.5", b"9223372036854775808", b"9" * 5000], ids=len)
def test_an_impossible_count_is_refused(data):
    with pytest.raises(ValueError, match="expected a count"):
        parse_count(data)


@pytest.mark.parametrize("rss", [-MIB, 2**63])
def test_impossible_process_memory_is_absent(rss):
    assert parse_stat(stat_line(7, "a", rss=rss)).memory_bytes is None


@given(st.text("() \n1Z", max_size=15).map(str.encode) | st.binary(max_size=15), st.integers(1, 2**30))
def test_no_name_disturbs_the_fields_of_stat(comm, pages):
    process = parse_stat(stat_line(7, comm, rss=pages * PAGE_BYTES, cpu=2.5, started=42))
    assert process[:5] == (7, 42, comm, 2.5, pages * PAGE_BYTES)


@pytest.mark.parametrize(
    ("parse", "valid"),
    [
        (parse_stat, stat_line(7, "a")),
        (parse_meminfo, b"MemTotal: 8 kB\nMemAvailable: 4 kB\nSwapTotal: 4 kB\nSwapFree: 2 kB\n"),
        (parse_cpu_times, b"cpu  1 2 3 4 5 6 7 8 9 10\ncpu0 1\n"),
        (parse_pressure, b"some avg10=0.00 total=12\nfull avg10=0.00 total=1\n"),
        (parse_cgroup_paths, b"2:cpu,cpuacct:/a\n0::/a:b\n"),
        (parse_cpu_max, b"50000 100000\n"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@given(start=st.integers(0, 99), length=st.integers(0, 99), noise=st.binary(max_size=6))
def test_a_parser_raises_nothing_but_value_error(parse, valid, start, length, noise):
    assert parse(valid)
    start %= len(valid)
    with suppress(ValueError):
        parse(valid[:start] + noise + valid[start + length :])
