"""Follows "Adding a backend" of docs/architecture.md, in a copy of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import latmond


def test_a_new_backend_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(Path(latmond.__file__).parent, tmp_path / "latmond")
    folder = package / "canaries/backends"
    (folder / "novel.py").write_text((folder / "numpy.py").read_text().replace('f"numpy ', 'f"novel '))
    listing, start = folder / "__init__.py", "...]] = {\n"
    listing.write_text(listing.read_text().replace(start, f'{start}    "novel": (DeviceKind.CPU,),\n'))

    def run(line):
        command = [sys.executable, "-m", "latmond", *line.split(), "--state-dir", tmp_path / "state"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)

    assert run("config check --canary.cpu novel").returncode == 0
    assert "expected 'auto'" in run("config check --canary.gpu novel").stderr
    done = run("profile transformer --backend novel --batch 2 --size 64 --duration 100ms --json")
    assert done.returncode == 0, done.stderr
    assert '"novel ' in done.stdout
