"""Other people's data from real Macs, put into the child's rows."""

import plistlib
import re
from pathlib import Path

import pytest

from latmond.sensors.apple.ioreport import IOReportSensor
from tests.support.apple_chips import TICKS, Chip, Rail, Script, by_device, look, reply


@pytest.fixture
def folder():
    folder = Path(__file__).parents[4] / "shared/captures/apple"
    if not folder.is_dir():
        pytest.skip("needs ../shared/captures/apple")
    return folder


@pytest.mark.parametrize(
    ("name", "count", "dies"), [("m1ultra", 321, 2), ("m5max", 364, 1)], ids=["m1ultra", "report-2-m5max"]
)
def test_only_the_totals_count_among_hundreds_of_rails(folder, name, count, dies):
    lines = (folder / f"ioreport-energy-{name}-macos27.tsv").read_text().splitlines()
    rails = [Rail(channel, 1, unit) for channel, unit in (line.split("\t") for line in lines)]
    found = look(IOReportSensor(Chip(rails).connect), 2)
    assert len(rails) == count
    assert by_device(found, "DEVICE_POWER") == pytest.approx(
        {"cpu": dies, "gpu0": 1, "npu0": dies, "dram": dies}
    )


def test_a_batch_gives_the_watts_stated(folder):
    lines = (folder / "ioreport-batched-energy-m1ultra-macos27.txt").read_text().splitlines()
    replies = []
    for line in lines:
        now = 100 + float(re.search(r" t=([\d.]+)s", line)[1])
        channels = re.findall(r"(?:ms|\|) (\w[\w ]*) dv=(\d+)(\w+) dts=\S+ age=([\d.]+)ms", line)
        rows = [
            {
                "group": "Energy Model",
                "name": name,
                "unit": unit,
                "value": 10**6 + int(gain),
                "timestamp": round((now - float(age) / 1000) * TICKS),
            }
            for name, gain, unit, age in channels
        ]
        assert len(rows) == 7
        replies.append(reply(rows, now))
    stated = [float(value) for value in re.findall(r"=([\d.]+)W", lines[1])]
    watts = by_device(look(IOReportSensor(Script(*replies).connect), 2), "DEVICE_POWER")
    assert [watts[device] for device in ("cpu", "gpu0", "npu0", "dram")] == pytest.approx(stated, abs=0.01)


@pytest.mark.parametrize("name", ["m1-macos13", "m2ultra-macos14"])
def test_the_gpu_and_power_agree_with_powermetrics(folder, name):
    stated = plistlib.loads((folder / f"powermetrics-{name}.plist").read_bytes().strip(b"\0\n"))
    gpu, processor, seconds = stated["gpu"], stated["processor"], stated["elapsed_ns"] / 1e9
    names = {"cpu": "CPU Energy", "gpu": "GPU Energy", "ane": "ANE"}
    chip = Chip([Rail(rail, processor[f"{part}_energy"] / 1e3 / seconds) for part, rail in names.items()])
    chip.step = seconds
    chip.clocks = [0, *(state["freq"] * 10**6 for state in gpu["dvfm_states"])]
    if name.startswith("m2ultra"):
        listing = (folder / "macmon-debug-m2ultra-excerpt.txt").read_text()
        chip.clocks = [int(hertz) for hertz in re.search(r"voltage-states9: \(f\) (.*)", listing)[1].split()]
    spans = {"OFF": gpu["idle_ns"]} | {f"P{i}": s["used_ns"] for i, s in enumerate(gpu["dvfm_states"], 1)}
    chip.shares = {("GPU Stats", "GPUPH"): {state: ns / 1e9 / seconds for state, ns in spans.items()}}
    found = look(IOReportSensor(chip.connect), 2)
    assert found["DEVICE_BUSY", "gpu0"] == pytest.approx(1 - gpu["idle_ratio"], abs=1e-5)
    assert found["DEVICE_CLOCK", "gpu0"] == pytest.approx(gpu["freq_hz"] * 1e6, rel=1e-4)
    assert list(by_device(found, "DEVICE_POWER").values()) == pytest.approx(
        [processor[f"{part}_power"] / 1e3 for part in names], rel=1e-3
    )
