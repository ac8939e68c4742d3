"""What following a busy server log costs the daemon."""

import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import Result, cpu_seconds, daemon, ticks

_WARM_UP_SECONDS = 20
_TARGET_PERCENT = 0.1
# Synthetic, in llama-server's format.
_REQUEST = """\
srv  params_from_: Chat format: Content-only
slot get_availabl: id  0 | task -1 | selected slot by LCP similarity, sim_best = 0.990 (> 0.100 thold)
slot launch_slot_: id  0 | task {task} | processing task, is_child = 0
slot update_slots: id  0 | task {task} | new prompt, n_ctx_slot = 32768, n_keep = 0, task.n_tokens = {depth}
slot update_slots: id  0 | task {task} | prompt processing done, n_tokens = {depth}, batch.n_tokens = 20
slot print_timing: id  0 | task {task} | prompt eval time =      40.00 ms /    20 tokens
slot print_timing: id  0 | task {task} |        eval time =     900.00 ms /    64 tokens
slot print_timing: id  0 | task {task} |       total time =     940.00 ms /    84 tokens
slot      release: id  0 | task {task} | stop processing: n_tokens = {end}, truncated = 0
srv  update_slots: all slots are idle
srv  log_server_r: done request: POST /v1/chat/completions 127.0.0.1 200
"""


def follow(folder: Path, minutes: float = 5) -> Iterator[Result]:
    """Two daemons run side by side, and only one follows a log that gets a request every second."""
    log, plain, following = folder / "busy.log", folder / "plain", folder / "following"
    log.touch()
    plain.mkdir()
    following.mkdir()
    quiet = "--canary.cpu", "off", "--canary.gpu", "off"
    with daemon(plain, *quiet) as without, daemon(following, *quiet, "--llm.log", log) as running:
        processes = [psutil.Process(each.process.pid) for each in (running, without)]
        time.sleep(_WARM_UP_SECONDS)
        before, written, seconds = list(map(cpu_seconds, processes)), 0, 0.0
        with log.open("a", buffering=1) as file:
            for written, elapsed in enumerate(ticks(1, 60 * minutes), 1):
                depth, seconds = 1000 + 83 * (written % 300), elapsed
                file.write(_REQUEST.format(task=66 * written, depth=depth, end=depth + 63))
        own, other = (cpu_seconds(each) - spent for each, spent in zip(processes, before, strict=True))
        running.until(lambda m: sum(m.all("llm_finished_requests_total")) == written)
    percent = 100 * (own - other) / seconds
    yield Result(
        f"CPU of following and judging {written} requests", f"{percent:.3f}%", percent < _TARGET_PERCENT
    )
