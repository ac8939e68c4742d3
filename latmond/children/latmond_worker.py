"""The script that a supervised child starts from: `python latmond_worker.py MODULE FD PARENT_PID`.

Any Python can run it. It loads this one package by path, so that none of the daemon's other
packages can shadow those of the child's own environment.
"""

import importlib.util
import sys
from pathlib import Path


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - the owner may name any Python
        sys.exit(f"{sys.executable} is older than Python 3.11")
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("latmond", here.parent / "__init__.py")
    if not spec or not spec.loader:
        sys.exit(f"cannot load latmond from {here.parent}")
    sys.modules["latmond"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from latmond.children.child import serve

    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))


if __name__ == "__main__":
    main()
