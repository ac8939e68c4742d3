"""What only a fresh process shows: imports, memory, forks and the manual's examples."""

import asyncio
import itertools
import re
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from latmond import timing
from tests.support import needs

MANUAL = Path(__file__).parents[2] / "docs/timing.md"


def run(code):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_imports_are_light():
    bare, timers = run("""
import sys
before = set(sys.modules)
import latmond
print(*set(sys.modules) - before)
with latmond.timed("a"): pass
print(*(name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names))
""")
    assert bare == "latmond"
    assert {name for name in timers.split() if not name.startswith("latmond.timing")} == {"latmond"}


def test_commands_and_workers_do_not_load_the_timers():
    code = "import sys, latmond.cli, latmond.canaries.worker; print('latmond.timing' in sys.modules)"
    assert run(code) == ["False"]


def test_a_child_forked_during_a_scrape_can_read():
    code = """
import os, signal, latmond
with latmond.timed("a"): pass
record = latmond.timing._records.records["a"]
with record._lock, record._judging:
    if not os.fork():
        signal.alarm(20)
        print(latmond.timing.verdict("a").state, flush=True)
        os._exit(0)
os.wait()
"""
    assert run(code) == ["learning"]


def test_a_leak_is_told_from_garbage_a_cache_and_a_load():
    *clean, leak, mlx = run("""
import collections, gc, sys
from latmond.timing import check_leak, memory
gc.disable()
kept, cache = [], collections.deque(maxlen=40)
def block(size=2**18): return b"x" * size
def cycle():
    garbage = [block()]
    garbage.append(garbage)
for function in block, cycle, lambda: cache.append(block()), lambda: kept or kept.append(block(2**26)):
    print(check_leak(function).leaking)
found = check_leak(lambda: kept.append(block(2**14)), runs=4000)
print(found.bytes_per_run, found.growth.rss_bytes / 4000)
print(memory().mlx_active_bytes, "mlx" in sys.modules)
""")
    assert (clean, mlx) == (["False"] * 4, "None False")
    assert list(map(float, leak.split())) == pytest.approx([2**14] * 2, rel=0.3)


def test_mlx_counts_once_it_is_imported():
    needs.module("mlx")
    grown, rate = run("""
from latmond.timing import check_leak, memory
before = memory()
import mlx.core as mx
kept = []
def leak():
    kept.append(mx.arange(2**16))
    mx.eval(kept[-1])
found = check_leak(leak)
print((memory() - before).mlx_active_bytes / 201)
print(found.bytes_per_run)
""")
    assert (float(grown), float(rate)) == pytest.approx((2**18, 2**18), rel=0.1)


def test_mlxs_buffer_cache_is_no_leak():
    needs.module("mlx")
    leaking, cached = run("""
import itertools
import mlx.core as mx
from latmond.timing import check_leak
mx.set_cache_limit(2**30)
sizes = itertools.count(2**16, 2**11 + 1)  # Each is too large for any buffer that was freed.
found = check_leak(lambda: mx.eval(mx.arange(next(sizes))))
print(found.leaking)
print(found.growth.mlx_cache_bytes)
""")
    assert (leaking, int(cached) > 2**26) == ("False", True)


def test_on_a_mac_a_leak_shows_in_the_footprint(monkeypatch):
    sizes = itertools.count(2**30, 2**20)

    def rusage(pid, flavor, buffer):
        struct.pack_into("Q", buffer, 72, next(sizes))
        return 0

    monkeypatch.setattr("ctypes.CDLL", lambda path: SimpleNamespace(proc_pid_rusage=rusage))
    monkeypatch.setattr("latmond.timing._memory.sys", SimpleNamespace(platform="darwin", modules={}))
    found = timing.check_leak(list)
    assert found.leaking
    assert found.growth.footprint_bytes > 100 * 2**20


def test_a_leak_check_that_could_find_nothing_is_refused():
    with pytest.raises(ValueError, match="168 or more"):
        timing.check_leak(list, runs=10)
    with pytest.raises(TypeError, match="cannot await"):
        timing.check_leak(lambda: asyncio.sleep(0))
    with pytest.raises(TypeError, match="generator"):
        timing.check_leak(lambda: (yield))


def test_the_manuals_examples_print_what_they_say():
    text = MANUAL.read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    said = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert len(said) > 5
    assert run(code) == said
    assert [name for name in timing.__all__ if name not in text] == []
