import asyncio
import json
import os
import socket
import sys

import pytest

from latmond.admin.doctor import ramp
from latmond.canaries import worker
from latmond.canaries.warm_up import Run
from latmond.model.probes import Canary
from latmond.model.readings import Quantity
from latmond.sensors.once import SensorResults
from latmond.settings.load import load
from tests.support.daemon import latmond
from tests.support.governor import Governed, flat, step


def summary(governor, clocks=()):
    model = Governed(governor)
    return ramp.summary(ramp.trial(0.5, worker.trace(model, 0.4, model.clock), list(clocks)))


def test_a_ramp_is_told_with_its_length_its_size_and_the_clock():
    text = summary(step(0.029), [(0.001, 600e6), (0.05, 2900e6)])
    for words in ("full speed (1 ms a run) in 30 ms", "3.0 times as long", "600 MHz at first, and 2900 MHz"):
        assert words in text


@pytest.mark.parametrize(
    ("governor", "words"),
    [
        (flat, "from its first run"),
        (step(0.001), "from its second run; the first took 3 ms"),
        (step(0.25), "longer than the 200 ms"),
        (lambda _: 500, "too long to show a ramp"),
    ],
)
def test_other_shapes(governor, words):
    assert words in summary(governor)


def test_a_gpus_clock_is_read_while_it_runs():
    class Pool:
        async def trace(self, *_):
            await asyncio.sleep(0.02)
            return [Run(0, 1)]

    results = SensorResults({Quantity.DEVICE_CLOCK: {("gpu0",): 6e8}}, {})
    _, clocks = asyncio.run(ramp._wake(Pool(), Canary("a", "vulkan", "gpu0", "decode"), lambda: results))
    assert {hertz for _, hertz in clocks} == {6e8}


def test_real_canaries_give_a_report_that_names_nobody(monkeypatch):
    monkeypatch.setattr(ramp, "_PAUSES", (0.01, 0.02))
    monkeypatch.setattr(ramp, "_TRACE_SECONDS", 0.05)
    report = ramp.measure_ramps(load(flags={"canary.gpu": "off"}))
    assert [(row["model"], len(row["trials"])) for row in report["ramps"]] == [("decode", 2), ("prefill", 2)]
    runs = report["ramps"][1]["trials"][0]["runs"]
    assert runs[0][0] == 0
    assert sum(runs[-1]) > 0.049
    for private in (f'"{socket.gethostname()}"', os.getcwd(), sys.prefix):
        assert private not in json.dumps(report)


def test_it_ends_when_time_is_up(monkeypatch):
    monkeypatch.setattr(ramp, "_TOTAL_SECONDS", 0.01)
    report = ramp.measure_ramps(load(flags={"canary.gpu": "off"}))
    assert [row["failed"] for row in report["ramps"]] == ["timeout", "timeout"]


def test_with_no_canary_the_command_says_so():
    result = latmond("doctor", "--ramp", "--canary.cpu", "off", "--canary.gpu", "off")
    assert result.returncode == 1
    assert "nothing to measure" in result.stdout
