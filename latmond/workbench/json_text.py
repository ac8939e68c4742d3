"""Parses the JSON of a file that a person named, with an error that shows what to mend."""

import json
from typing import Any


def parse_json(text: str) -> Any:
    """Raises ValueError, whose message does not name the file."""
    if not text.strip():
        raise ValueError("the file is empty")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos : error.pos + 30].partition("\n")[0].strip()
        where = f"at `{rest}` on line {error.lineno}" if rest else f"where line {error.lineno} ends"
        raise ValueError(
            f"not valid JSON {where}; look for a comment, a spare comma or a cut-off end"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}") from None
