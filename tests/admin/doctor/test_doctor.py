import errno
import json
import os

import pytest

from latmond.admin.doctor import linux as linux_advice
from latmond.admin.doctor import report as doctor
from latmond.core.install import install_command
from latmond.core.units import GIB
from latmond.settings.load import load
from tests.support.daemon import latmond
from tests.support.needs import linux_only
from tests.support.strix_halo import GPU, NPU, strix_halo


@pytest.fixture
def host(tmp_path):
    """With nothing amiss. Plain files stand in for the device nodes."""
    host = strix_halo(tmp_path / "host")
    for node in ("dri/renderD128", "accel/accel0"):
        host.write(f"dev/{node}", "")
    for folder in (GPU, NPU):
        host.link(f"sys/bus/pci/devices/{os.path.basename(folder)}", folder)
    host.write("proc/cmdline", "ro quiet amd_iommu=on\n")
    memlock(host, "unlimited")
    return host


def memlock(host, limit):
    host.write("proc/self/limits", f"Max locked memory         {limit:<21}{limit:<21}bytes     \n")


def flags(host):
    return {
        "path.procfs": str(host.procfs),
        "path.sysfs": str(host.sysfs),
        "canary.cpu": "off",
        "canary.gpu": "off",
    }


def findings(host):
    """Without those that any host gets for what it has not opted into."""
    found = doctor.examine(load(flags=flags(host)))["findings"]
    lines = [f"{each['severity']}: {each['cause']} {each['fix']}" for each in found]
    return [line for line in lines if "opt-in" not in line and "`onnx` extra" not in line]


def test_the_real_host_with_real_canaries():
    result = latmond("doctor", "--json", "--canary.gpu", "off")
    report = json.loads(result.stdout)
    assert [(row["canary"], row["state"]) for row in report["canaries"]] == [
        ("decode", "ok"),
        ("prefill", "ok"),
    ]
    assert all(0 < row["latency_seconds"] < 10 for row in report["canaries"])
    assert {"memory", "cpu", "processes"} <= {
        row["sensor"] for row in report["sensors"] if row["state"] == "ok"
    }
    assert result.returncode == any(each["severity"] == "problem" for each in report["findings"])


@linux_only
def test_a_sound_strix_halo(host):
    result = latmond(
        "doctor", *(f"--{key}={value}" for key, value in flags(host).items()), env={"COLUMNS": "200"}
    )
    assert result.returncode == 0
    for words in (
        "Radeon (Strix Halo)",
        "gtt up to 96 GiB",
        "rated 50 TOPS, firmware 1.1.2.65",
        "No canary runs on npu0",
    ):
        assert words in result.stdout
    assert findings(host) == []


@linux_only
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda host: host.write("proc/cmdline", "ro amd_iommu=off"),
            "note: `amd_iommu=off` disables the NPU",
        ),
        (lambda host: (host.sysfs / "class/accel/accel0").unlink(), "problem: An NPU is on the PCI bus"),
        (lambda host: (host.sysfs / "class/drm/card1").unlink(), "problem: An AMD GPU is on the PCI bus"),
        (
            lambda host: (host.root / "dev/dri/renderD128").unlink(),
            "problem: gpu0 is in sysfs, but there is no",
        ),
        (lambda host: host.gpu_memory(gtt_limit=62 * GIB), "For 116 GiB, add `ttm.pages_limit="),
        (lambda host: host.ttm(pages_limit=62 * GIB), "reports 96 GiB of GTT, but may use only 62 GiB"),
        (lambda host: memlock(host, 8 * 2**20), "note: The memlock limit is 8 MiB"),
        (lambda host: host.rocm(700, 701), "note: 2 processes have ROCm open"),
        (lambda host: host.write("proc/vmstat", "junk"), "problem: The swap sensor fails"),
    ],
)
def test_each_fault_gets_its_cause_and_no_other(host, spoil, words):
    spoil(host)
    [line] = findings(host)
    assert words in line


@linux_only
@pytest.mark.parametrize(
    ("node", "code", "words"),
    [
        ("renderD128", errno.EACCES, "no canary can run on gpu0. Run `sudo usermod -aG render $USER`"),
        ("accel0", errno.ENODEV, "npu0 is present but unusable"),
        ("accel0", errno.ENODEV, "It needs the IOMMU"),
    ],
)
def test_a_node_that_does_not_open(host, monkeypatch, node, code, words):
    monkeypatch.setattr(
        linux_advice,
        "_open_error",
        lambda path: OSError(code, os.strerror(code)) if path.name == node else None,
    )
    [line] = findings(host)
    assert words in line


@linux_only
def test_a_card_that_sleeps_is_explained(host):
    host.pci(GPU, "drm/card1", "amdgpu", 0x1002, 0x744C)
    host.files(f"{GPU}/power", control="auto")
    [line] = findings(host)
    assert line.startswith("note: gpu0 sleeps when it is idle")


@linux_only
def test_a_large_carve_out_needs_no_larger_gtt(host):
    host.memory(total=31 * GIB, available=20 * GIB)
    host.gpu_memory(gtt=GIB, gtt_limit=15 * GIB, vram_limit=96 * GIB)
    assert findings(host) == []


@linux_only
def test_a_hung_file_does_not_hang_the_doctor(host, monkeypatch):
    (host.root / NPU / "revision").unlink()
    os.mkfifo(host.root / NPU / "revision")
    monkeypatch.setattr(doctor, "_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setenv("LATMOND_SAMPLE_TIMEOUT", "0.5")
    found = "\n".join(findings(host))
    assert "A device's files hang" in found
    assert "The amdxdna sensor fails: no answer within 500 ms" in found


@linux_only
def test_a_gpu_without_a_vulkan_driver(host):
    paths = ("--path.procfs", host.procfs, "--path.sysfs", host.sysfs, "--canary.cpu", "off")
    result = latmond(
        "doctor", "--json", *paths, env=dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), "/no.json")
    )
    finding = json.loads(result.stdout)["findings"][0]
    assert result.returncode == 1
    assert finding["cause"].startswith("decode and prefill cannot run on gpu0: Vulkan finds no gpu0")
    assert finding["fix"].startswith("Install libvulkan1 and mesa-vulkan-drivers")


@linux_only  # A Mac is told of the `coreml` extra.
def test_a_missing_extra(monkeypatch):
    monkeypatch.setattr(doctor.importlib.util, "find_spec", lambda _: None)
    found = doctor.examine(load(flags={"canary.cpu": "off", "canary.gpu": "off"}))["findings"]
    assert f"Run `{install_command('onnx')}`." in [each["fix"] for each in found]


@linux_only
def test_no_canary_starts_when_memory_is_nearly_gone(host):
    host.memory(total=124 * GIB, available=GIB // 4)
    report = doctor.examine(load(flags=flags(host) | {"canary.cpu": "numpy"}))
    assert {row["state"] for row in report["canaries"]} == {"failed"}
    assert "only 256 MiB of memory left" in report["findings"][0]["cause"]
    assert report["findings"][0]["fix"] == "Free some, or lower `canary.min_available`."
