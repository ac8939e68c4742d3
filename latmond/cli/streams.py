"""Warnings on standard error. This is separate from `views.output`, because rich is slow to import."""

import sys

from latmond.core.text import clean


def warn(message: str) -> None:
    sys.stdout.flush()
    print(f"latmond: {clean(message, 1000)}", file=sys.stderr)
