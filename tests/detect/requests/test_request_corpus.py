"""Holds the judge to its score in docs/analyze.md, on real logs of llama-server with known faults."""

import json
import lzma
from pathlib import Path
from statistics import median

from latmond.workbench.analyze.server_log import replay_log

GRACE = 15  # requests after a fault in which an alarm may still be raised


def test_every_fault_is_named_soon_and_nothing_else():
    logs = json.loads(
        lzma.decompress((Path(__file__).parents[1] / "recordings/requests.json.xz").read_bytes())
    )
    delays = []
    for name, each in logs.items():
        result = replay_log(each["log"].encode())
        assert len(result.requests) == 130
        spans = each["unclear"] + [(fault["start"], fault["end"]) for fault in each["incidents"]]
        for episode in result.episodes:
            assert any(start <= episode.raised_at < end + GRACE for start, end in spans), name
        for fault in each["incidents"]:
            first = next(e for e in result.episodes if fault["start"] <= e.raised_at < fault["end"])
            assert first.cause == fault["cause"], name
            delays.append(first.raised_at - fault["due"])
    assert len(delays) == 8
    assert median(delays) <= 5


def test_loads_in_a_log_without_a_clock_are_no_reloading():
    run = (
        "srv    load_model: loading model 'a.gguf'\n"
        "slot   load_model: id  0 | task -1 | new slot, n_ctx = 4096\n"
        "prompt eval time = 5.00 ms / 20 tokens\n"
        "       eval time = 9.00 ms / 30 tokens\n"
    )
    result = replay_log(8 * run.encode())
    assert (result.loads, len(result.requests), result.episodes) == (8, 8, [])
