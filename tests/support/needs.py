"""A test whose program is missing skips with the reason, and fails under CI."""

import importlib.util
import os
import platform
import shutil
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def missing(what):
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"{what} is missing, and CI must install it")
    pytest.skip(f"{what} is not installed")


def denied(why):
    """A privilege cannot be installed, so only a CI that says that it has them all fails for lack of one."""
    if os.environ.get("CI_PRIVILEGED", "").lower() in ("true", "1"):
        pytest.fail(f"CI_PRIVILEGED is set, but this test {why}")
    pytest.skip(why)


def program(name):
    return shutil.which(name) or missing(name)


def module(name):
    """Finds it without importing it, since a runtime belongs in a worker."""
    return importlib.util.find_spec(name) or missing(f"the Python package {name}")


def coremltools():
    if sys.version_info >= (3, 14) or (sys.platform, platform.machine()) == ("linux", "aarch64"):
        pytest.skip("coremltools has no wheel for this Python and machine")
    return module("coremltools")
