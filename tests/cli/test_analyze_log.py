import json

import pytest

from tests.support import needs
from tests.support.daemon import latmond


@pytest.fixture
def log(tmp_path):
    """A synthetic chat, whose cache is lost from its 20th turn."""
    lines = []
    for turn in range(30):
        depth, head = 1000 + 1000 * min(turn, 15) + 200 * turn, f"id  0 | task {turn} |"
        new = depth if turn >= 20 else 100
        lines += [
            f"slot print_timing: {head} prompt eval time = {new * 3}.00 ms / {new} tokens",
            f"slot print_timing: {head}        eval time = {2000 + depth // 10}.00 ms / 101 tokens",
            f"slot      release: {head} stop processing: n_tokens = {depth + 100}, truncated = 0",
        ]
    (tmp_path / "server.log").write_bytes(b"token \xe2\x81\n" + "\n".join(lines).encode())
    return tmp_path / "server.log"


def test_json(log):
    result = latmond("analyze", "--json", log)
    found = json.loads(result.stdout)
    assert (result.returncode, found["kind"], found["samples"]) == (1, "requests", 30)
    assert [(e["raised_at"], e["cleared_at"], e["cause"]) for e in found["episodes"]] == [
        (25, None, "cache_lost")
    ]


def test_text_and_plot(log, tmp_path):
    needs.module("matplotlib")
    result = latmond("analyze", log, "--plot", tmp_path / "speed.svg")
    assert "Slower at depth is normal" in result.stdout
    assert "Keep the start of the prompt the same" in result.stdout
    assert "depth of the context" in (tmp_path / "speed.svg").read_text()


def test_an_option_for_tables_is_refused(log):
    result = latmond("analyze", log, "--unit", "ms")
    assert result.returncode == 2
    assert "only --json and --plot apply" in result.stderr
