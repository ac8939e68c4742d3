"""What `make` would do in a fresh clone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def planned(tmp_path, goal, arguments=""):
    variables = f"VENV={tmp_path}/venv", f"PYTHON={sys.executable}", f"ARGS={arguments}"
    return subprocess.check_output(["make", "-n", goal, *variables], cwd=Path(__file__).parents[2], text=True)


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [("", True), ("cost", True), ("start alerts=5", True), ("start", False), ("idle=5 soak", False)],
)
def test_bench_installs_llm_servers_only_for_those_that_use_them(tmp_path, arguments, needed):
    assert ("micromamba" in planned(tmp_path, "bench", arguments)) is needed


def test_run_says_that_it_installs_before_the_silent_part(tmp_path):
    plan = planned(tmp_path, "run")
    assert plan.index("Installing latmond") < plan.index("pip install")
