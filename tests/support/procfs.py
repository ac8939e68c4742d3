"""Synthetic /proc and /sys trees, in the layouts that the kernel documents.

`small_host(tmp_path)` writes a whole one. Each method replaces its files in one step, so a running daemon
never reads half of one. Sizes are in bytes and times in seconds.
"""

import os
import shutil
from pathlib import Path

from latmond.core.units import GIB, MIB
from latmond.sensors.options import SensorOptions

PAGE = os.sysconf("SC_PAGE_SIZE")
TICKS = os.sysconf("SC_CLK_TCK")
MODEL = "AMD RYZEN AI MAX+ 395 w/ Radeon 8060S"


def stat_line(pid, comm, *, rss=MIB, cpu=0.0, started=100, state="S", kernel=False, threads=1, stack=1):
    """The content of /proc/PID/stat. Fields are numbered as in proc(5)."""
    ticks = round(cpu * TICKS)
    fields = dict.fromkeys(range(3, 53), 0)
    fields |= {3: state, 4: 1, 9: 0x208040 if kernel else 0x400100, 14: ticks - ticks // 4, 15: ticks // 4}
    fields |= {18: 20, 20: threads, 22: started, 23: 3 * rss, 24: rss // PAGE, 28: stack}
    return b"%d (%b) %b\n" % (pid, os.fsencode(comm), " ".join(map(str, fields.values())).encode())


class Host:
    """An empty tree, with cgroups of version 1 or 2."""

    def __init__(self, root: Path, cgroup_version=2):
        self.root, self.procfs, self.sysfs = root, root / "proc", root / "sys"
        self.v2 = cgroup_version == 2
        self.procfs.mkdir(parents=True, exist_ok=True)
        self.sysfs.mkdir(exist_ok=True)

    def options(self, **changes):
        return SensorOptions(self.procfs, self.sysfs, **changes)

    def write(self, path, content):
        """Write a file, given as `proc/meminfo`."""
        target, draft = self.root / path, self.root / "draft"
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(os.fsencode(content))
        draft.replace(target)

    def memory(self, total=32 * GIB, available=20 * GIB, swap_total=8 * GIB, swap_used=GIB, gpu_reclaim=None):
        sizes = {"MemTotal": total, "MemFree": available // 2, "MemAvailable": available}
        sizes |= {"SwapTotal": swap_total, "SwapFree": swap_total - swap_used}
        sizes |= {} if gpu_reclaim is None else {"GPUReclaim": gpu_reclaim}
        lines = "".join(f"{key + ':':<16}{size // 1024:>8} kB\n" for key, size in sizes.items())
        self.write("proc/meminfo", lines + "HugePages_Total:       0\n")

    def swap(self, swapped_in=16 * MIB, swapped_out=64 * MIB):
        self.write("proc/vmstat", f"pgpgin 9\npswpin {swapped_in // PAGE}\npswpout {swapped_out // PAGE}\n")

    def cpu(self, busy=100.0, idle=900.0, cores=4):
        def line(name, share):
            return f"{name} {round(busy * TICKS * share)} 0 0 {round(idle * TICKS * share)} 0 0 0 0 0 0\n"

        each = "".join(line(f"cpu{n}", 1 / cores) for n in range(cores))
        self.write("proc/stat", line("cpu ", 1) + each + "ctxt 12345\nbtime 1700000000\n")
        info = (f"processor\t: {n}\nmodel\t\t: 112\nmodel name\t: {MODEL}\n\n" for n in range(cores))
        self.write("proc/cpuinfo", "".join(info))

    def pressure(self, resource, some=0.0, full=0.0):
        line = "{} avg10=0.00 avg60=0.00 avg300=0.00 total={:.0f}\n".format
        self.write(f"proc/pressure/{resource}", line("some", some * 1e6) + line("full", full * 1e6))

    def cgroup(self, path, *, limit=None, used=0, cache=0, cores=None, throttled=0.0, throttled_periods=None):
        """A group. `used` leaves out `cache`. By default one CPU was throttled for half of each period."""
        periods = round(throttled * 20) if throttled_periods is None else throttled_periods
        quota = cores and round(cores * 100_000)
        active, inactive = cache // 4, cache - cache // 4
        counts = f"nr_periods {2 * periods}\nnr_throttled {periods}\n"
        if self.v2:
            files = {
                "memory.max": limit or "max",
                "memory.current": used + cache,
                "memory.stat": f"anon {used}\ninactive_file {inactive}\nactive_file {active}",
                "cpu.max": f"{quota or 'max'} 100000",
                "cpu.stat": f"{counts}throttled_usec {throttled * 1e6:.0f}",
            }
        else:
            files = {
                "memory.limit_in_bytes": limit or 2**63 - PAGE,
                "memory.usage_in_bytes": used + cache,
                "memory.stat": f"inactive_file 0\ntotal_inactive_file {inactive}\ntotal_active_file {active}",
                "cpu.cfs_quota_us": quota or -1,
                "cpu.cfs_period_us": 100_000,
                "cpu.stat": f"{counts}throttled_time {throttled * 1e9:.0f}",
            }
        for name, content in files.items():
            mount = "" if self.v2 else "cpu,cpuacct" if name.startswith("cpu") else "memory"
            self.write(f"sys/fs/cgroup/{mount}/{path}/{name}", f"{content}\n")

    def join(self, pid, path):
        """Put a process, or "self", in a group."""
        v1 = f"4:memory:{path}\n2:cpu,cpuacct:{path}\n1:name=systemd:/\n0::/\n"
        self.write(f"proc/{pid}/cgroup", f"0::{path}\n" if self.v2 else v1)

    def process(self, pid, comm, arguments=None, *, cgroup="/", **stat):
        """Add or update a process. `stat` is as for `stat_line`; `comm` is cut as the kernel cuts it."""
        arguments = [comm] if arguments is None else arguments
        self.write(f"proc/{pid}/cmdline", b"".join(os.fsencode(word) + b"\0" for word in arguments))
        self.join(pid, cgroup)
        self.write(f"proc/{pid}/stat", stat_line(pid, os.fsencode(comm)[:15], **stat))

    def status(self, pid, *, anonymous=0, shared=0, swap=0, mapped=0, untouched=0):
        """Where a process's memory lies. Without this file, only its RSS is known."""
        sizes = {"VmRSS": anonymous + mapped + shared, "RssAnon": anonymous, "RssFile": mapped}
        sizes |= {"RssShmem": shared, "VmData": anonymous + swap + untouched, "VmSwap": swap}
        lines = "".join(f"{key}:\t{size // 1024:>8} kB\n" for key, size in sizes.items())
        self.write(f"proc/{pid}/status", f"Name:\tx\nUid:\t1000\n{lines}Threads:\t1\n")

    def memory_files(self, path, files):
        """More of a group's files, given as `{"swap.max": 0}`."""
        for name, content in files.items():
            self.write(f"sys/fs/cgroup/{'' if self.v2 else 'memory'}/{path}/memory.{name}", f"{content}\n")

    def kills(self, path, count):
        """How many processes of a group the kernel has killed for lack of memory."""
        v1 = {"oom_control": f"oom_kill_disable 0\nunder_oom 0\noom_kill {count}"}
        self.memory_files(path, {"events": f"oom 9\noom_kill {count}\noom_group_kill 0"} if self.v2 else v1)

    def end(self, pid):
        shutil.rmtree(self.procfs / str(pid))


def small_host(root: Path, cgroup_version=2) -> Host:
    """A quiet machine with 32 GiB and 4 cores, where latmond and an LLM server each have limits."""
    host = Host(root, cgroup_version)
    host.memory()
    host.swap()
    host.cpu()
    host.pressure("cpu", 12.0)
    host.pressure("memory", 2.0, 1.0)
    host.pressure("io", 6.0, 4.0)
    own, llm = "/system.slice/latmond.service", "/system.slice/ollama.service"
    host.cgroup("/system.slice", used=9 * GIB)
    host.cgroup(own, limit=GIB, used=200 * MIB, cache=40 * MIB, cores=2, throttled=0.5)
    host.cgroup(llm, limit=16 * GIB, used=6 * GIB, cache=2 * GIB, cores=3, throttled=4.0)
    host.join("self", own)
    host.process(1, "systemd", ["/sbin/init"], rss=12 * MIB, cpu=3.0)
    host.process(40, "kworker/0:1", [], rss=0, cpu=1.0, kernel=True)
    host.process(700, "ollama", ["/usr/bin/ollama", "serve"], rss=GIB, cpu=20.0, cgroup=llm)
    host.process(701, "ollama", ["/usr/bin/ollama", "runner"], rss=5 * GIB, cpu=60.0, cgroup=llm)
    host.process(900, "python3", ["python3", "-u", "/srv/train.py", "--fast"], rss=2 * GIB, cpu=15.0)
    return host
