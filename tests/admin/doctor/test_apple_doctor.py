"""`doctor` on a synthetic Mac."""

import pytest
from rich.console import Console

from latmond.admin.doctor import report as doctor
from latmond.admin.doctor.apple import apple_advice
from latmond.cli.views.doctor import render
from latmond.core.units import GIB
from latmond.llm.discovery import Server
from latmond.model.probes import Canary
from latmond.sensors.apple.ioreg import IOREG
from latmond.settings.load import load
from tests.support.apple_mac import Mac
from tests.support.engine import probe


@pytest.fixture(autouse=True)
def arm(monkeypatch):
    monkeypatch.setattr(doctor.platform, "machine", lambda: "arm64")


def examine(mac):
    loaded = load(flags={"canary.cpu": "off", "canary.gpu": "off"})
    return doctor.examine(loaded, system="darwin", connect=mac.connect)


def words(report):
    console = Console(width=200)
    with console.capture() as shown:
        console.print(render(report))
    return " ".join(shown.get().split())


def test_a_sound_mac():
    report = examine(Mac())
    assert {row["state"] for row in report["sensors"]} == {"ok"}
    for expected in ("gpu0 Apple M4 Pro", "rated 38 TOPS", "docs/mac.md", "No problems found"):
        assert expected in words(report)


def test_what_holds_it_back_comes_with_a_fix():
    mac = Mac()
    mac.working_set, mac.system["low_power"] = 32 * GIB, 1
    for expected in (
        "iogpu.wired_limit_mb=40960",
        "Low Power Mode is on",
    ):
        assert expected in words(examine(mac))


@pytest.mark.parametrize(("me", "owner", "told"), [(501, 502, True), (501, 501, False), (0, 502, False)])
def test_other_users_are_mentioned_only_for_a_hidden_llm_server(monkeypatch, me, owner, told):
    monkeypatch.setattr(doctor.os, "geteuid", lambda: me)
    monkeypatch.setattr(doctor, "local_servers", lambda _: [Server("ollama", owner, 2**22 + 1, ())])
    shown = words(examine(Mac()))
    assert ("ollama belongs to another user" in shown) == ("the user who runs your models" in shown) == told


def test_a_failing_source_is_a_problem_and_the_rest_is_still_shown():
    mac = Mac()
    mac.failing[IOREG] = OSError("the worker was ended by signal 11")
    report = examine(mac)
    assert [row["sensor"] for row in report["sensors"] if row["state"] != "ok"] == ["ioreg"]
    assert "1 problem found" in words(report)


def test_an_intel_python_is_a_problem():
    assert [finding.severity for finding in apple_advice({}, "x86_64")] == ["problem"]


def test_a_canary_that_core_ml_moved_is_shown_where_it_ran(monkeypatch):
    tensors = [{"name": "[red]x", "dtype": "float16", "shape": [1, 4]}]
    moved = probe(
        0.01,
        device="cpu",
        operations={"cpu": 2},
        load_seconds={"first_run": 0.2},
        signature={"inputs": tensors},
    )

    async def run(*_):
        return {Canary("tiny", "coreml", "npu0", "tiny.mlpackage", compute_units="ane"): moved}

    monkeypatch.setattr(doctor, "_run_canaries", run)
    shown = words(examine(Mac()))
    for expected in (
        "tiny cpu ok",
        "first run 200 ms",
        "2 on cpu",
        "[red]x float16 [1, 4]",
        "on cpu, not npu0",
    ):
        assert expected in shown
