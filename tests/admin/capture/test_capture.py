import json
import re
from pathlib import Path

import pytest

from latmond.admin.capture import file as capture
from latmond.admin.capture.file import make_capture, replay, scrubber, series_of
from latmond.core.units import GIB
from latmond.sensors.files import PAGE_BYTES
from latmond.sensors.options import SensorOptions
from latmond.sensors.registry import build_sensors
from tests.support.daemon import latmond
from tests.support.needs import linux_only
from tests.support.strix_halo import GPU, strix_halo

CAPTURES = sorted((Path(__file__).parents[2] / "captures").glob("*.json"))


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_each_capture_still_gives_its_series(path):
    saved = json.loads(path.read_text())
    expected, found = saved["series"], replay(saved)
    # Linux counts these in pages, of the size that this machine has.
    if saved.get("page_bytes", PAGE_BYTES) != PAGE_BYTES:
        expected = {
            name: value for name, value in expected.items() if not name.endswith((" rss", "_bytes_total"))
        }
    assert expected
    assert {name: found.get(name) for name in expected} == pytest.approx(expected)


@linux_only
def test_a_capture_holds_all_that_the_sensors_read(tmp_path):
    host = strix_halo(tmp_path)
    host.status(900, anonymous=GIB, swap=2 * GIB, mapped=GIB)
    host.memory_files("/system.slice/ollama.service", {"high": 9 * GIB, "swap.max": 0})
    host.kills("/system.slice/ollama.service", 1)
    live = series_of(build_sensors(host.options()))
    # A script's name comes from the command line, which is left out.
    expected = {name.replace("train.py", "python3"): value for name, value in live.items()}
    assert make_capture(host.options())["series"] == expected
    assert expected["latmond_process_memory_bytes | ollama | gtt"] == 24 * GIB
    assert expected["latmond_process_held_bytes | python3 | swap"] == 2 * GIB
    assert expected["latmond_process_room_bytes | ollama"] == 3 * GIB


@linux_only
def test_nothing_private_is_captured(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "private_names", lambda: {"wilhelmina", "attic-box"})
    host = strix_halo(tmp_path)
    host.cgroup("/user.slice/wilhelmina@attic-box.scope", limit=GIB)
    host.process(
        950,
        "backup-of-wilhelmina",
        ["backup", "--key", "hunter2"],
        cgroup="/user.slice/wilhelmina@attic-box.scope",
    )
    host.process(951, "Attic-Box-agent")
    host.gpu_client(950, 99, gtt=GIB)
    with (host.procfs / "950/fdinfo/5").open("a") as fdinfo:
        fdinfo.write("drm-client-name:\twilhelmina\n")
    with (host.procfs / "cpuinfo").open("a") as cpuinfo:
        cpuinfo.write("Serial\t\t: 51de4ba11\n")
    host.files(GPU, serial_number="51de4ba11", unique_id="51de4ba11")
    made = make_capture(host.options())
    text = json.dumps(made).lower()
    assert [
        word for word in ("wilhe", "attic", "hunter2", "51de4ba11", "train.py", str(tmp_path)) if word in text
    ] == []
    assert made["series"]["latmond_process_memory_bytes | backup-of-x | gtt"] == GIB


def test_a_short_user_name_is_scrubbed_only_as_a_word():
    assert [scrubber(["al", ""])(name) for name in (b"llama-local", b"al-sync")] == [
        b"llama-local",
        b"x-sync",
    ]


@linux_only
def test_a_sleeping_gpu_is_not_woken(tmp_path):
    host = strix_halo(tmp_path)
    host.awake(GPU, False)
    names = {Path(name).name for name in make_capture(host.options())["files"] if "/drm/" in name}
    assert "mem_info_gtt_used" in names
    assert not names & {"gpu_metrics", "gpu_busy_percent", "temp1_input"}


def test_a_capture_cannot_write_outside_its_folder():
    with pytest.raises(ValueError, match="outside the capture"):
        replay({"format": 1, "files": {"proc/../../escaped": ""}})


def test_the_command_saves_the_real_host_and_overwrites_nothing(tmp_path):
    arguments = ("doctor", "--canary.cpu", "off", "--canary.gpu", "off", "--capture")
    assert "Saved" in latmond(*arguments, tmp_path / "mine.json").stderr
    text = (tmp_path / "mine.json").read_text()
    assert json.loads(text)["series"]["latmond_memory_total_bytes"] > GIB
    for path, words in ((tmp_path / "mine.json", "exists already"), (tmp_path / "no/x.json", "No such file")):
        refused = latmond(*arguments, path)
        assert (refused.returncode, words in refused.stderr) == (2, True)
    assert (tmp_path / "mine.json").read_text() == text


def test_each_part_of_a_name_is_scrubbed():
    scrub = scrubber(["bob", "jo.marchetti", "attic.local"])
    assert [scrub(name) for name in (b"bobsync", b"marchetti-sync", b"llama-local")] == [
        b"xsync",
        b"x-sync",
        b"llama-local",
    ]


@linux_only
def test_no_address_of_a_process_is_captured():
    files = make_capture(SensorOptions())["files"]
    stats = [text for name, text in files.items() if re.fullmatch(r"proc/\d+/stat", name)]
    assert {len(text.rpartition(") ")[2].split()) for text in stats} == {22}


@linux_only
def test_a_capture_holds_the_caps_the_caches_and_whether_a_card_sleeps(tmp_path):
    host = strix_halo(tmp_path)
    host.ttm(pages_limit=62 * GIB)
    host.write("proc/spl/kstat/zfs/arcstats", f"c_min 4 {GIB}\nsize 4 {3 * GIB}\n")
    for slot, display in ((3, "disconnected"), (4, "connected")):
        card = f"sys/devices/0000:0{slot}:00.0"
        host.pci(card, f"drm/card{slot}", "amdgpu", 0x1002, 0x744C)
        host.files(f"{card}/power", control="auto")
        host.files(f"{card}/drm/card{slot}/card{slot}-DP-1", status=display)
    series = make_capture(host.options())["series"]
    assert series["latmond_device_memory_limit_bytes | gpu0 | gtt"] == 62 * GIB
    assert series["latmond_memory_available_bytes"] == 86 * GIB
    assert [series[f"latmond_device_may_sleep | gpu{index}"] for index in (1, 2)] == [1, 0]
