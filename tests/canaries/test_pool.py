import asyncio
import itertools
import platform
import sys

import pytest

from latmond.canaries import defaults
from latmond.canaries.pool import Pool
from latmond.children.supervisor import Child
from latmond.model.probes import Canary, Probe
from tests.support.engine import FakeTime
from tests.support.needs import module


def test_canaries_share_a_worker_by_backend_and_probe_one_at_a_time(monkeypatch):
    module("mlx")
    canaries = [Canary(name, backend, "cpu", "prefill") for backend in ("numpy", "mlx") for name in "ab"]
    running, call = [], Child.call

    async def watched(self, request, timeout):
        running.append("probe" in request)
        reply = await call(self, request, timeout)
        running.append(-("probe" in request))
        return reply

    async def main():
        pool = Pool()
        outcomes = await asyncio.gather(*(pool.probe(canary, 60, 60) for canary in canaries * 3))
        pids = [pool.child_of(canary).pid for canary in canaries]
        await pool.keep_only(canaries[:3])
        kept = [pool.child_of(canary).pid for canary in canaries]
        await pool.keep_only(())
        return outcomes, pids, kept

    monkeypatch.setattr(Child, "call", watched)
    outcomes, pids, kept = asyncio.run(main())
    assert all(isinstance(outcome, Probe) for outcome in outcomes)
    assert pids[0] == pids[1] != pids[2] == pids[3]
    assert kept == [pids[0], pids[0], None, None]
    assert max(itertools.accumulate(running)) == 1


def test_a_canary_that_cannot_load_backs_off_and_keeps_no_worker():
    async def main():
        clock, canary = FakeTime(), Canary("decode", "mlx", "gpu7", "decode")
        pool, reasons = Pool(clock), []
        for wait in (0, 0.5, 0.5, 1.5):
            clock.now += wait
            reasons.append((await pool.probe(canary, 60, 60)).reason)
        return reasons, pool.child_of(canary).pid

    assert asyncio.run(main()) == (["unavailable", None, "unavailable", None], None)


@pytest.mark.parametrize(
    ("system", "machine", "installed", "backend"),
    [
        ("darwin", "arm64", "", "mlx"),
        ("darwin", "x86_64", "", None),
        ("linux", "x86_64", "mlx-cpu", None),
        ("linux", "x86_64", "a GPU", "vulkan"),
        ("linux", "x86_64", "mlx-cuda-13", "mlx"),
    ],
)
def test_the_default_gpu_backend(monkeypatch, system, machine, installed, backend):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(defaults, "_installed", installed.__eq__)
    monkeypatch.setattr(defaults, "has_linux_gpu", lambda _: installed == "a GPU")
    assert defaults.gpu_backend() == backend


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("1002", "038000", True), ("1002", "040300", False), ("1234", "030000", False)],
)
def test_a_gpu_is_seen_on_the_bus_before_its_driver_loads(tmp_path, vendor, kind, found):
    function = tmp_path / "sys/bus/pci/devices/0000:c5:00.0"
    function.mkdir(parents=True)
    for name, value in {"vendor": vendor, "device": "1586", "class": kind}.items():
        (function / name).write_text(f"0x{value}\n")
    assert defaults.has_linux_gpu(tmp_path / "sys") is found


def test_a_worker_that_must_not_stay_is_stopped_and_charged_for_loading():
    async def main():
        pool, canary = Pool(), Canary("prefill", "numpy", "cpu", "prefill", resident=False)
        return await pool.probe(canary, 60, 60), pool.child_of(canary).pid

    probe, pid = asyncio.run(main())
    assert pid is None
    assert probe.cost_seconds > 0.03 + probe.wakeup_seconds + probe.latency_seconds, (
        "starting Python takes longer"
    )
