"""The command that adds one of latmond's extras to this installation.

latmond is not on PyPI, where its name would fetch nothing or a stranger's package. So the command names the
place that this copy came from, which its installer recorded in `direct_url.json` (PEP 610).
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

SERVICE_PREFIX = "/opt/latmond"
"""Where `make install` puts it."""
_CLONE = Path(__file__).parents[2]


def _pip(installer: str, *arguments: str) -> str:
    by_uv = ["uv", "pip", "install", "--python", sys.executable]  # Its environments have no pip.
    words = by_uv if installer == "uv" else [sys.executable, "-m", "pip", "install"]
    as_root = sys.prefix == SERVICE_PREFIX and not os.access(sys.prefix, os.W_OK)
    return shlex.join([*(["sudo"] if as_root else []), *words, *arguments])


def install_command(extra: str) -> str:
    """One line for a shell, which works from any folder."""
    from importlib import metadata  # Here, since every worker imports this module.

    package = next(iter(metadata.distributions(name="latmond")), None)
    if package is None:  # It runs from a clone that was never installed.
        return _pip("pip", "--editable", f"{_CLONE}[{extra}]")
    installer = (package.read_text("INSTALLER") or "").strip()
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        # pip records a local repository in a form that it refuses here: with spaces, and with no host.
        url = origin["url"].replace(" ", "%20").replace("file:///", "file://localhost/")
        return _pip(installer, f"latmond[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}")
    clone = unquote(urlsplit(origin.get("url", "")).path)
    if "dir_info" in origin and os.path.isfile(f"{clone}/pyproject.toml"):
        if sys.prefix == SERVICE_PREFIX:
            return shlex.join(["make", "-C", clone, "install", f"EXTRAS={extra}"])
        editable = ["--editable"] if origin["dir_info"].get("editable") else []
        return _pip(installer, *editable, f"{clone}[{extra}]")
    # It came from a wheel, or its clone is gone. The extra's own packages come to the same.
    lines = [line for line in package.requires or () if re.search(rf"extra == ['\"]{extra}['\"]", line)]
    return _pip(installer, *(line.partition(";")[0].strip() for line in lines))
