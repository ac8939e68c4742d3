"""From the bytes of a file that a person saved to its text."""

import math


def decode_text(data: bytes) -> str:
    """Reads UTF-8, UTF-16 and Windows-1252, and drops a byte-order mark. Binary data raises ValueError."""
    from charset_normalizer import from_bytes  # Here, so that the daemon and its workers stay small.

    # Its statistics are made for prose and misjudge a short table, so they get one byte and no veto:
    # the first of these encodings that can decode all the data wins.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match))[:4096]:
        raise ValueError("is not text in UTF-8, UTF-16 or Windows-1252")
    return text
