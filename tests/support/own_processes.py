"""A procfs that shows only the test's own processes, so that discovery can find no one else's server."""

import sys
from pathlib import Path

import pytest

needs_procfs = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can narrow what is discovered")


class OwnProcesses:
    def __init__(self, folder):
        self.path = Path(folder, "proc")
        self.path.mkdir()
        for name in ("net", "stat", "vmstat", "meminfo", "uptime", "loadavg", "cpuinfo", "sys"):
            (self.path / name).symlink_to(f"/proc/{name}")

    def show(self, pid):
        (self.path / str(pid)).symlink_to(f"/proc/{pid}")

    @property
    def flags(self):
        return ["--path.procfs", self.path, "--llm.discover", "on", "--processes.scan-interval", "0.2"]
