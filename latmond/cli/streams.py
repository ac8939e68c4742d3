"""Standard output and error. It is separate from `views.output`, because rich is slow to import."""

import io
import sys

from latmond.core.text import clean


def warn(message: str) -> None:
    sys.stdout.flush()
    print(f"latmond: {clean(message, 1000)}", file=sys.stderr)


def tolerate_ascii() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII terminal has no µ.
