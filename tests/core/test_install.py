import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from latmond.core import install
from latmond.core.install import install_command

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "install"]
BARE_NAME = re.compile(
    r"""(pipx?3?|uv\ tool|uv|brew|conda)\ (install|add|inject|run)\s+(-\S+\s+)*\\?["']?
        latmond(?![\w/-])(?!(\[[^\]]*\])?\ @)""",
    re.VERBOSE,
)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts the record that an installer leaves in front of the real one."""

    def record(origin, installer="pip"):
        (folder := tmp_path / "site/latmond-9.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(
            "Name: latmond\nRequires-Dist: numpy>=2\nRequires-Dist: matplotlib>=3.9; extra == 'plot'\n"
            "Requires-Dist: mlx[cpu]>=0.30; (sys_platform == 'linux') and extra == 'mlx'\n"
        )
        (folder / "INSTALLER").write_text(installer + "\n")
        if origin:
            (folder / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(folder.parent)

    return record


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "Zoë's clone").mkdir()
    (folder / "pyproject.toml").touch()
    return folder


@pytest.mark.parametrize(("info", "flags"), [({"editable": True}, ["--editable"]), ({}, [])])
def test_a_clone_is_named_by_its_path(installed, clone, info, flags):
    installed({"url": clone.as_uri(), "dir_info": info})
    assert shlex.split(install_command("plot")) == [*PIP, *flags, f"{clone}[plot]"]


def test_a_git_url_keeps_its_commit(installed):
    installed({"url": "file:///a b.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}})
    assert shlex.split(install_command("plot")) == [
        *PIP,
        "latmond[plot] @ git+file://localhost/a%20b.git@abc",
    ]


def test_the_service_is_installed_by_make(installed, clone, monkeypatch):
    installed({"url": clone.as_uri(), "dir_info": {}})
    monkeypatch.setattr(sys, "prefix", install.SERVICE_PREFIX)
    assert shlex.split(install_command("onnx")) == ["make", "-C", str(clone), "install", "EXTRAS=onnx"]


@pytest.mark.parametrize(
    "origin", [None, {"url": "file:///gone", "dir_info": {}}, {"url": "file:///a.whl", "archive_info": {}}]
)
def test_without_a_source_it_names_the_packages_of_the_extra(installed, origin):
    installed(origin)
    assert shlex.split(install_command("plot")) == [*PIP, "matplotlib>=3.9"]
    assert shlex.split(install_command("mlx")) == [*PIP, "mlx[cpu]>=0.30"]


def test_an_environment_from_uv_has_no_pip(installed, clone):
    installed({"url": clone.as_uri(), "dir_info": {}}, "uv")
    assert shlex.split(install_command("plot"))[:5] == ["uv", "pip", "install", "--python", sys.executable]


def test_a_clone_that_was_never_installed(monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    assert shlex.split(install_command("plot")) == [*PIP, "--editable", f"{ROOT}[plot]"]


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        ("pip install latmond", True),
        ("pip install -U 'latmond[plot]'", True),
        ("pipx install latmond.", True),
        ('pip install ".[plot]"', False),
        ("pip install 'latmond[plot] @ git+https://example.org/a.git'", False),
    ],
)
def test_the_pattern_for_a_bare_name(text, bare):
    assert bool(BARE_NAME.search(text)) == bare


def test_no_page_or_message_installs_latmond_by_its_name():
    patterns = ["*.md", "Makefile", "docs/*.md", "latmond/**/*.py", "scripts/**/*.py", "deploy/Containerfile"]
    files = [file for pattern in patterns for file in ROOT.glob(pattern)]
    assert len(files) > 100
    assert [str(file) for file in files if BARE_NAME.search(file.read_text())] == []
