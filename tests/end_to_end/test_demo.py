"""`latmond demo` as its user runs it."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.daemon import LATMOND, eventually, get, is_gone

pytestmark = pytest.mark.alone


@pytest.fixture
def demo(spawn, tmp_path):
    """The user's own settings would stop any daemon that read them."""
    (tmp_path / "tmp").mkdir()
    (tmp_path / "latmond").mkdir()
    (tmp_path / "latmond/latmond.toml").write_text("not TOML")
    own = {
        "LATMOND_SAMPLE_INTERVAL": "never",
        "XDG_CONFIG_HOME": tmp_path,
        "XDG_STATE_HOME": tmp_path / "state",
    }
    env = os.environ | own | {"TMPDIR": tmp_path / "tmp"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return spawn(*LATMOND, "demo", "--fast", env=env, process_group=0, **pipes)


def read_until(demo, words):
    said = ""
    while words not in said:
        line = demo.stdout.readline()
        assert line, said
        said += line
    return said


def test_all_five_stages_are_detected(demo, tmp_path):
    said = read_until(demo, "s to blame demo_hog.py")
    assert b"demo_hog.py" in get(re.search(r"http://127\.0\.0\.1:\d+/", said)[0]).read()
    said += read_until(demo, "4/5")
    children = psutil.Process(demo.pid).children(recursive=True)
    said += demo.stdout.read()
    assert demo.wait() == 0, said
    story = "usual speed.*2/5.*is slow.*Cause: .*demo_hog.py.*3/5.*usual speed.*4/5.*leaking: .*demo_leak.py"
    assert re.search(story, said, re.DOTALL), said
    assert re.search("5/5.*is a stand-in.*Cause: cache lost", said, re.DOTALL), said
    eventually(lambda: all(map(is_gone, children)), "the children's end", 10)
    assert list((tmp_path / "tmp").iterdir()) == []
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("number", "stage", "status"),
    [(signal.SIGINT, "1/5", 130), (signal.SIGTERM, "1/5", 143), (signal.SIGKILL, "2/5", -9)],
)
def test_a_signal_leaves_nothing_behind(demo, tmp_path, number, stage, status):
    def children():
        return psutil.Process(demo.pid).children(recursive=True)

    read_until(demo, stage)
    eventually(lambda: len(children()) >= 4, "a worker")
    eventually(lambda: stage == "1/5" or len(psutil.Process(demo.pid).children()) == 3, "the load")
    before = children()
    assert list((tmp_path / "tmp").glob("latmond-demo-*/state"))
    os.killpg(demo.pid, number)  # As a terminal sends it: to the demo's whole group.
    assert (demo.wait(20), "Traceback" in demo.stdout.read()) == (status, False)
    eventually(lambda: all(map(is_gone, before)), "the children's end", 10)
    assert list((tmp_path / "tmp").iterdir()) == []
