"""What the kernel, Apple's tools and other processes tell."""

import json
import math
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from latmond.admin.capture.file import replay
from latmond.llm.discovery import Server, ports_of
from latmond.llm.kinds.llama_server import sleep_seconds
from latmond.model.readings import UnavailableError
from latmond.sensors.amd.fdinfo import parse_fdinfo
from latmond.sensors.amd.gpu_metrics import parse_gpu_metrics
from latmond.sensors.amd.npu import parse_firmware
from latmond.sensors.apple.channels import parse_clocks
from latmond.sensors.apple.ioreg_child import parse_ioreg
from latmond.sensors.apple.libsystem import parse_arguments
from latmond.sensors.files import parse_count, parse_counts
from latmond.sensors.host.cgroup import parse_cgroup_paths, parse_cpu_max
from latmond.sensors.host.cpu import parse_cpu_model, parse_cpu_times
from latmond.sensors.host.memory import parse_meminfo
from latmond.sensors.host.pressure import parse_pressure
from latmond.sensors.processes.naming import process_name
from latmond.sensors.processes.table import parse_stat
from latmond.sensors.range_check import RangeCheck
from latmond.sensors.registry import build_sensors
from tests.fuzz import seeds
from tests.fuzz.target import Target, named, text_of
from tests.support.apple_mac import Mac
from tests.support.strix_halo import gpu_metrics_v3, strix_halo

_CAPTURES = Path(__file__).parents[2] / "captures"
_KERNEL_PARSERS = {
    "meminfo": parse_meminfo,
    "vmstat": parse_counts,
    "stat": parse_cpu_times,
    "cpuinfo": parse_cpu_model,
    "pressure/memory": parse_pressure,
    "701/stat": parse_stat,
}


def linux_sensors(folder):
    host = strix_halo(folder)
    files = {p: p.read_bytes() for p in sorted(folder.rglob("*")) if not p.is_symlink() and p.is_file()}

    def read(path, data):
        sensors = [each for each in build_sensors(host.options(), "linux") if each.name != "daemon"]
        for now, content in ((0, data), (20, files[path])):  # Rates span the damage.
            path.write_bytes(content)
            for sensor in sensors:
                with suppress(OSError, ValueError, UnavailableError):
                    assert all(math.isfinite(each.value) for each in sensor.read(now).readings)

    return Target(read, list(files.items()), cost=2)


def kernel_formats(folder):
    """Without the files, which allows many more cases than `linux_sensors` has time for."""
    procfs = strix_halo(folder).procfs
    valid = [(parse, (procfs / name).read_bytes()) for name, parse in _KERNEL_PARSERS.items()]
    valid += [
        (parse_cgroup_paths, b"4:cpu,cpuacct:/a\n0::/system.slice/a.service\n"),
        (parse_cpu_max, b"50000 100000\n"),
        (parse_firmware, b"1.0.20.31\n"),
        (parse_count, b"4096\n"),
    ]
    return Target(lambda parse, data: parse(data), valid, (ValueError,), cost=0.1)


def fdinfo(folder):
    procfs = strix_halo(folder).procfs
    return Target(parse_fdinfo, [(procfs / name).read_bytes() for name in ("701/fdinfo/5", "800/fdinfo/6")])


def ioreg(_):
    mac = Mac()
    mac.process(7, "a")
    mac.client(1, 7, 2.5)
    return Target(parse_ioreg, [mac.ioreg()], (ValueError,))


def server_arguments(_):
    def hidden(pid):
        raise psutil.AccessDenied(pid)

    def parse(data):
        arguments = tuple(text_of(data).split(" "))
        with patch.object(psutil, "Process", hidden):
            assert all(0 < port < 2**16 for port in ports_of(Server("llama-server", 0, 7, arguments)))
        assert sleep_seconds(" ".join(arguments)) > 0

    return Target(parse, [b"a --port 8081 --sleep-idle-seconds 60", b"a --listen=127.0.0.1:8082 -v"])


def _capture(name, part):
    def parse(data):
        replay(json.loads(data))

    def make(_):
        saved = json.loads((_CAPTURES / name).read_text())
        valid = seeds.documents({key: saved[key] for key in ("format", part)})
        return Target(parse, valid, (ValueError,), cost=20)

    return make


TARGETS = {
    **named(linux_sensors, kernel_formats, fdinfo, ioreg, server_arguments),
    "linux_capture": _capture("synthetic-strix-halo.json", "files"),
    "apple_capture": _capture("synthetic-apple-m4-pro.json", "samples"),
    "gpu_metrics": lambda _: Target(
        lambda data: parse_gpu_metrics(data, RangeCheck()), [gpu_metrics_v3()], (ValueError,)
    ),
    "apple_clocks": lambda _: Target(parse_clocks, [b"\0\xca\x9a\x3b\1\0\0\0" * 4], (ValueError,)),
    "apple_arguments": lambda _: Target(parse_arguments, [b"\2\0\0\0/bin/a\0\0a\0b\0C=d\0"], (ValueError,)),
    "process_names": lambda _: Target(
        lambda data: process_name(data[:7], data.split(b"\0")),
        [b"python3\0-X\0dev\0-um\0a.b\0c", b"python3\0-W\0ignore\0/srv/a.py", b"node\0--a=1\0/b/c.js"],
    ),
}
