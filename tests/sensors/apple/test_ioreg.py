"""GPU memory, its limit, and GPU time by process."""

import json
import plistlib
import re
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.units import GIB
from latmond.model.readings import MemoryUse, UnavailableError
from latmond.sensors.apple.ioreg import IOREG
from latmond.sensors.apple.ioreg_child import PATH_VARIABLE, Ioreg, parse_ioreg
from latmond.sensors.apple.metal import METAL
from latmond.sensors.apple.processes import PROCESSES
from latmond.sensors.helper import ChildLink
from tests.support.apple_mac import Mac

USED, ACTIVE, LIMIT = ((f"DEVICE_MEMORY_{each}", "gpu0", "unified") for each in ("USED", "ACTIVE", "LIMIT"))
HEADROOM = "DEVICE_MEMORY_HEADROOM", "gpu0"


@pytest.fixture
def mac():
    return Mac()


@pytest.fixture
def captures():
    folder = Path(__file__).parents[4] / "shared/captures/apple"
    if not folder.is_dir():
        pytest.skip("needs ../shared/captures/apple")
    return folder


@pytest.fixture
def program(tmp_path):
    def write(body):
        (tmp_path / "ioreg").write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "ioreg").chmod(0o755)
        return str(tmp_path / "ioreg")

    return write


def entries_of(text):
    """ioreg's text form, as the entries that `-a` would print."""
    entries = []
    for block in filter(str.strip, text.split("+-o")):
        number = re.search(r"id (0x\w+)", block)
        entry = {"IORegistryEntryID": int(number[1], 16)} if number else {}
        for key, value in re.findall(r'^ *"(.+?)" = (["({\d].*)', block, re.MULTILINE):
            entry[key] = json.loads(re.sub(r"^\((.*)\)$", r"[\1]", value.replace('"=', '":')))
        entries.append(entry)
    return entries


def engine_seconds(sample):
    return {labels[0]: value for quantity, value, labels in sample.readings if "ENGINE" in quantity.name}


@pytest.mark.parametrize(
    ("name", "model", "allocated", "in_use", "resets"),
    [
        ("m1.txt", "Apple M1", 1012334592, 423624704, 0),
        ("m1pro-17gb-model-loaded.txt", "", 21343043584, 507330560, None),
        ("m5max-busy.txt", "", 143233236992, 72686583808, None),
        ("m5pro-macos27.plist", "Apple M5 Pro", 6614056960, 1046872064, 0),
    ],
)
def test_captured_registries(mac, captures, values, name, model, allocated, in_use, resets):
    data = (captures / f"ioreg-{name}").read_bytes()
    mac.ioreg = lambda: data if name.endswith("plist") else plistlib.dumps(entries_of(data.decode()))
    found = values(mac.sensors()["ioreg"].read(0))
    assert (found[USED], found[ACTIVE], found.get(("DEVICE_RESETS", "gpu0"))) == (allocated, in_use, resets)
    cores = re.search(rb"gpu-core-count\D+(\d+)", data)
    assert found.get(("DEVICE_CORES", "gpu0")) == (cores and int(cores[1]))
    assert [key[2] for key in found if key[0] == "DEVICE_INFO"] == [model]


def test_captured_clients(mac, captures):
    mac.clients = dict(enumerate(entries_of((captures / "ioreg-gpu-clients.txt").read_text())))
    expected = {"WindowServer": 38.814507416, "voxel_game_examp": 3.992585375}
    assert engine_seconds(mac.sensors()["ioreg"].read(0)) == pytest.approx(expected)


def ask_metal(folder, source):
    """The real child, with a synthetic MLX."""
    (folder / "mlx").mkdir(exist_ok=True)
    (folder / "mlx/__init__.py").touch()
    (folder / "mlx/core.py").write_text(f"gpu = 1\nDevice = int\n{source}")
    env = {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    with closing(ChildLink(METAL, env=env, timeout=30)) as link:
        return link.ask({"read": "limit"})


def test_captured_device_info(captures, tmp_path):
    info = (captures / "mlx-device-info-m4max.json").read_text()
    source = f"device_count = lambda kind: 1\ndevice_info = lambda device: {info}"
    assert ask_metal(tmp_path, source) == {"working_set": 115448725504}


@pytest.mark.parametrize("source", ["device_count = lambda kind: 0", "raise ImportError('no Metal')"])
def test_without_metal_there_is_no_limit(tmp_path, source):
    with pytest.raises(UnavailableError, match="no Metal"):
        ask_metal(tmp_path, source)


def test_metal_is_asked_once_and_again_when_the_override_changes(mac, values):
    metal = mac.sensors()["metal"]
    assert [values(metal.read(now))[LIMIT] for now in range(3)] == [36 * GIB] * 3
    assert (mac.asked["limit"], METAL in mac.running) == (1, False)
    mac.system["wired_limit"], mac.working_set = 44 * 1024, 44 * GIB
    assert values(metal.read(5))[LIMIT] == 44 * GIB


def test_a_limit_that_cannot_be_had_is_not_guessed_and_is_retried_ever_more_rarely(mac, values):
    mac.failing[METAL] = UnavailableError("not yet")
    sensors = mac.sensors()
    for now in range(0, 600, 5):
        with pytest.raises(UnavailableError, match="not yet"):
            sensors["metal"].read(now)
    assert mac.asked["limit"] == 6
    assert HEADROOM not in values(sensors["ioreg"].read(600))
    mac.failing.clear()
    assert values(sensors["metal"].read(630))[LIMIT] == 36 * GIB


@pytest.mark.parametrize(
    ("allocated", "available", "headroom", "room"),
    [(18, 20, 18, 18 * GIB), (18, 3, 3, 18 * GIB), (36, 20, 0, None)],
)
def test_headroom_and_the_room_of_a_leak(mac, values, allocated, available, headroom, room):
    mac.statistics["Alloc system memory"] = allocated * GIB
    mac.set_available(available * GIB)
    sensors = mac.sensors()
    sensors["metal"].read(0)
    sample = sensors["ioreg"].read(0)
    assert values(sample)[HEADROOM] == headroom * GIB
    assert sample.uses == (MemoryUse("gpu0", allocated * GIB, room),)


@pytest.mark.parametrize(("in_use", "headroom"), [(27, None), (37, 0)])
def test_allocations_past_the_limit_do_not_prove_the_gpu_full(mac, values, in_use, headroom):
    mac.statistics |= {"Alloc system memory": 53 * GIB, "In use system memory": in_use * GIB}
    sensors = mac.sensors()
    sensors["metal"].read(0)
    sample = sensors["ioreg"].read(0)
    assert values(sample).get(HEADROOM) == headroom
    assert sample.uses == (MemoryUse("gpu0", 53 * GIB),)


def test_a_names_time_survives_its_clients_and_their_queues(mac):
    mac.client(1, 900, 10, 5)
    ioreg = mac.sensors()["ioreg"]
    assert engine_seconds(ioreg.read(0)) == {"WindowServer": 30, "ollama": 135, "serve.py": 4}
    del mac.clients[900]
    mac.client(1, 900, 6)
    assert engine_seconds(ioreg.read(5))["ollama"] == 135
    mac.client(1, 900, 8)
    assert engine_seconds(ioreg.read(10))["ollama"] == 137
    assert (mac.asked["usage"], mac.asked["arguments"]) == (1, 1)


def test_clients_are_bounded_and_named_by_the_registry_if_need_be(mac):
    mac.failing[PROCESSES] = OSError("crashed")
    for pid in range(1000, 1200):
        mac.process(pid, f"{pid} has a rather long name")
        mac.client(pid, pid, pid)
    found = engine_seconds(mac.sensors(top=2)["ioreg"].read(0))
    assert found == {"1199 has a rathe": 1199, "1198 has a rathe": 1198}


def test_the_child_runs_the_program_with_its_flags(mac, program, tmp_path):
    (tmp_path / "out").write_bytes(mac.ioreg())
    path = program(f'[ "$*" = "-a -l -r -d 2 -c IOAccelerator" ] && cat "{tmp_path}/out"')
    with closing(ChildLink(IOREG, env={PATH_VARIABLE: path}, timeout=30)) as link:
        assert link.ask({"read": "gpus"})["gpus"][0]["allocated"] == 18 * GIB


@pytest.mark.parametrize(
    ("body", "seconds", "words"),
    [
        ("exec sleep 60", 0.2, "no answer"),
        ("exec sleep 60 >&-", 0.2, "no answer"),
        ("exec yes", 30, "more than"),
        ("exit 3", 30, "exited with 3"),
    ],
)
def test_a_program_that_misbehaves_is_ended(program, body, seconds, words):
    ioreg = Ioreg(program(body), seconds, limit=1000)
    for _ in range(2):
        with pytest.raises(OSError, match=words):
            ioreg.run()


def test_no_output_means_no_gpu(mac):
    mac.ioreg = lambda: b""
    with pytest.raises(UnavailableError):
        mac.sensors()["ioreg"].read(0)


def test_a_broken_name_costs_nothing(mac):
    gpu = parse_ioreg(mac.ioreg().replace(b"ollama", b"ol\x01la\xe6\x97"))[0]
    assert [client["name"] for client in gpu["clients"]] == ["WindowServer", "ol\ufffdla\ufffd", "Python"]


@given(st.integers(0, 2000), st.integers(0, 40), st.binary(max_size=8))
def test_damaged_output_is_refused_or_gives_plain_rows(start, length, junk):
    data = Mac().ioreg()
    with suppress(ValueError):
        rows = parse_ioreg(data[:start] + junk + data[start + length :])
        assert json.loads(json.dumps(rows)) == rows


KEYS = st.sampled_from(["AppUsage", "accumulatedGPUTime", "Alloc system memory", "IOUserClientCreator"])
ANYTHING = st.recursive(
    st.integers(-(2**63), 2**64 - 1) | st.floats() | st.booleans() | st.binary() | st.just("pid 1, x"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(ANYTHING, ANYTHING, ANYTHING)
def test_values_of_any_type_give_only_sound_readings(model, statistics, usage):
    mac = Mac()
    client = mac.clients[900] | {"AppUsage": usage}
    entry = {"model": model, "PerformanceStatistics": statistics, "IORegistryEntryChildren": [client, usage]}
    mac.ioreg = lambda: plistlib.dumps([entry])
    readings = mac.sensors()["ioreg"].read(0).readings
    assert all(0 <= value <= 2**52 and "".join(labels).isprintable() for _, value, labels in readings)
