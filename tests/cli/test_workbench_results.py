"""What `profile` and `compare` make of the owner's own functions, files and names."""

import json
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from latmond.core.units import MIB
from latmond.workbench.profile.measure import Profile
from latmond.workbench.profile.plot import draw
from latmond.workbench.profile.targets import Choices, resolve
from tests.cli.test_workbench import run  # noqa: F401
from tests.support import needs

OWN = """import itertools, os, subprocess, sys, time
import numpy as np
calls = itertools.count(1)
def base(): time.sleep(0.002)
def tail(): time.sleep(0.002 if next(calls) % 10 else 0.08)
def right(): return np.arange(100.0)
def same(): return list(range(100))
def zeros(): return np.zeros(100)
def masked(): return np.array([0.5, -np.inf, 2])
def lost(): return np.full(3, -np.inf)
HOLD = [sys.executable, "-S", "-c", "import time; held = b'x' * 100 * 2**20; time.sleep(0.4)"]
def two_children():
    for child in [subprocess.Popen(HOLD) for _ in range(2)]: child.wait()
def forks(held=[]):
    held[:] = held or [b"x" * 200 * 2**20]
    if not (pid := os.fork()): time.sleep(0.1); os._exit(0)
    os.waitpid(pid, 0)
    subprocess.run(["true"])
def leaves():
    with open("pids", "a") as file: print(subprocess.Popen(["sleep", "60"]).pid, file=file)
"""
QUICK = "--rounds 3 --duration 0.01"
RELEASED = Path(__file__).with_name("profile-0.1.0.json")
"""What version 0.1.0 printed for `latmond profile own:right --runs 8 --json`."""
ODD = "[bold]$\\bad{$<b>&\"'\x1b[31m"


@pytest.fixture
def own(run, tmp_path):  # noqa: F811
    (tmp_path / "own.py").write_text(OWN)
    return run


@pytest.mark.alone
def test_a_slow_tail_fails_the_limit(own):
    status, result, _ = own("compare own:base own:tail --rounds 6 --duration 1 --fail-if-slower 10% --json")
    assert (status, result["too_slow"], result["targets"][1]["speedup"]["basis"]) == (1, ["own:tail"], "mean")


def test_where_two_give_other_outputs_neither_wins(own):
    status, text, _ = own(f"compare own:right own:zeros {QUICK}")
    assert (status, "Best overall" in text, "No target wins" in text) == (0, False, True)
    assert "own:zeros gives other outputs than own:right: " in text


def test_those_that_agree_still_compete(own):
    result = own(f"compare own:right own:zeros own:same {QUICK} --json")[1]
    assert ["outputs_differ" in each for each in result["targets"]] == [False, True, False]
    assert {result[title] for title in ("fastest", "leanest", "best_overall")} <= {"own:right", "own:same"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_released_profile_opens_however_it_was_saved(own, tmp_path, encoding):
    text = RELEASED.read_text().replace("own:right", "modèle")
    (tmp_path / "saved.json").write_text(text, encoding, newline="\r\n")
    (tmp_path / "clean.json").write_text(text)
    status, result, _ = own("compare clean.json saved.json --json")
    second = result["targets"][1]
    assert (status, second["runs"], second["speedup"]["ratio"], result["fastest"]) == (0, 8, 1, "clean.json")


def test_a_saved_profile_is_held_against_a_function_s_outputs(own, tmp_path):
    (tmp_path / "saved.json").write_bytes(RELEASED.read_bytes())
    _, same, zeros = own(f"compare saved.json own:same own:zeros {QUICK} --json")[1]["targets"]
    assert "outputs_differ" not in same
    assert "its values run from 0 to 0, not 0 to 99" in zeros["outputs_differ"]


def test_masked_logits_are_sound_unless_nothing_else_is_left(own):
    status, report, _ = own("profile own:masked --runs 1 --json")
    [found] = report["profiles"]
    assert (status, found["outputs"]["masked"], found["bottlenecks"]) == (0, 1, [])
    assert own("profile own:lost --runs 1")[0] == 1


@needs.linux_only
@pytest.mark.parametrize("function", ["two_children", "forks"])
def test_the_peak_counts_children_and_what_they_share_once(own, function):
    [found] = own(f"profile own:{function} --runs 1 --warmup 0 --json")[1]["profiles"]
    assert 210 * MIB < found["peak_memory_bytes"] < 320 * MIB


def test_no_process_that_a_function_started_is_left(own, tmp_path):
    def running(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    own("profile own:leaves --runs 1 --warmup 0")
    pids, deadline = (tmp_path / "pids").read_text().split(), time.monotonic() + 10
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [running(pid) for pid in pids] == [False, False]


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("d1/platform.py", "d1/platform.py:system"),
        ("d1/v1.2.py", "d1/v1.2.py:system"),
        ("time.py", "time:system"),
        ("json/__init__.py", "json:system"),
    ],
)
def test_the_owner_s_file_is_run_whatever_its_name(own, tmp_path, file, target):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("def system(): return 42")
    assert own(f"profile {target} --runs 1 --json")[1]["profiles"][0]["outputs"]["max"] == 42


def test_the_memory_budget_needs_no_psutil(own, monkeypatch):
    total = psutil.virtual_memory().total
    monkeypatch.delattr(psutil, "virtual_memory")  # It can fail on macOS 27.
    [found] = own("profile own:right --runs 1 --json")[1]["profiles"]
    assert found["budget"]["memory_bytes"] == pytest.approx(0.7 * total)


def test_an_odd_file_name_stays_text(own, tmp_path):
    (tmp_path / f"{ODD}.py").write_text("def f(): return 1")
    shown = ODD.replace("\x1b", "\ufffd")
    text = own(f"profile {ODD}.py:f --runs 1 --trace t.json")[1]
    trace = json.loads((tmp_path / "t.json").read_text())
    assert (text.startswith(shown), trace["traceEvents"][0]["args"]["name"]) == (True, f"{shown}.py:f")
    (tmp_path / f"{ODD}.json").write_bytes(RELEASED.read_bytes())
    text = own(f"compare {ODD}.json {ODD}.json")[1]
    assert ("\x1b" in text, text.count(shown) >= 4) == (False, True)


def test_an_odd_operator_stays_text_in_a_plot(tmp_path):
    needs.module("matplotlib")
    [target] = resolve("prefill", Choices("numpy"))
    draw([Profile(target, starts=[0], samples=[1], nodes=[("n", ODD, 0, 1)])], tmp_path / "p.svg")
    assert ElementTree.parse(tmp_path / "p.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("line", ["compare a.json a.json", "predict a.json --device m1"])
@pytest.mark.parametrize(
    ("text", "said"),
    [("\n", "the file is empty"), ("{\n// mine\n}", "at `// mine` on line 2"), ('{"a": ', "line 1 ends")],
)
def test_broken_json_is_shown(own, tmp_path, line, text, said):
    (tmp_path / "a.json").write_text(text)
    status, _, error = own(line)
    assert (status, said in error) == (2, True)
