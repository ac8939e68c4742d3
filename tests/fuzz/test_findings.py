"""Input that once got past a parser, or broke it."""

import json
import time

import psutil
import pytest

from latmond.admin.capture.file import replay
from latmond.canaries.backends.coreml.signature import read_signature
from latmond.canaries.backends.onnx.trace import read_trace
from latmond.canaries.backends.onnx.vitis_report import require_npu_nodes
from latmond.llm.discovery import Server, ports_of
from latmond.llm.kinds.llama_server import sleep_seconds
from latmond.model.probes import CanaryError
from tests.fuzz import seeds


@pytest.mark.parametrize(
    ("told", "ports"),
    [
        ("--port 8081", [8081]),
        ("--listen=[::1]:65535 -v", [65535]),
        ("--listen 127.0.0.20 --port 81", [81]),
        *((f"--port {bad}", [11434]) for bad in ("00", "65536", "123456", "x81", "٨٠")),
        ("--listen 127.0.0.20", [11434]),
    ],
)
def test_only_a_port_is_taken_from_a_command_line(monkeypatch, told, ports):
    def hidden(pid):
        raise psutil.AccessDenied(pid)

    monkeypatch.setattr(psutil, "Process", hidden)
    assert ports_of(Server("ollama", 0, 7, tuple(told.split()))) == ports


def test_an_impossible_time_to_sleep_is_absent():
    found = [sleep_seconds(f"--sleep-idle-seconds {each}") for each in ("60", "0", "-1", "9" * 400)]
    assert found == [60, *[float("inf")] * 3]


@pytest.mark.parametrize(
    ("capture", "words"),
    [
        ([], "format 1"),
        ({"format": 1}, "`files` cannot"),
        ({"format": 1, "files": {"proc/stat": 1}}, "`files` cannot"),
        ({"format": 1, "files": {"proc": "", "proc/stat": ""}}, "`files` cannot"),
        ({"format": 1, "samples": [{"at": 0, "links": []}]}, "`samples` cannot"),
    ],
)
def test_a_damaged_capture_is_refused(capture, words):
    with pytest.raises(ValueError, match=words):
        replay(capture)


@pytest.mark.parametrize(
    ("valid", "damaged", "words"),
    [
        ('"ts": 110, ', "", "it lacks 'ts'"),
        ('"dur": 30', '"dur": -1', "found -1"),
        ('"dur": 30', '"dur": NaN', "found nan"),
        ("[2, 4]", '["a", 4]', "found 'a'"),
        ("[2, 4]", "[1e18, 1e18]", "expected a time or a size"),
        ('"64"', '"-64"', "found -64"),
        ('"a_kernel_time"', "0.5", "float"),
    ],
)
def test_a_damaged_trace_is_refused(valid, damaged, words):
    text = seeds.ONNX_TRACES[0].decode()
    assert read_trace(json.loads(text))["flops"] == 2 * 2 * 4 * 8
    with pytest.raises(ValueError, match=f"cannot read ONNX Runtime's trace: .*{words}"):
        read_trace(json.loads(text.replace(valid, damaged)))


@pytest.mark.parametrize("count", ["-1", "NaN", "true", "0.5", "[" * 200_000], ids=lambda text: text[:4])
def test_only_a_count_proves_that_nodes_are_on_the_npu(tmp_path, count):
    (report := tmp_path / "report.json").write_text(
        f'{{"deviceStat": [{{"name": "NPU", "nodeNum": {count}}}]}}'
    )
    with pytest.raises(CanaryError, match="no proof that it runs on the NPU"):
        require_npu_nodes(report)


def test_a_long_word_in_a_core_ml_program_is_read_at_once(tmp_path):
    (model := tmp_path / "a.mlmodelc").mkdir()
    (model / "model.mil").write_text(f"func main<ios18>({'a' * 30_000}, fp32 x) {{\n}} -> (y);")
    began = time.process_time()
    assert [each.tensor.name for each in read_signature(model).inputs] == ["x"]
    assert time.process_time() - began < 1
