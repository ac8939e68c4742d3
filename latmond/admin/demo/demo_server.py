"""The demo's stand-in for llama-server: `demo_server.py SECONDS`. It runs no model, and makes its times up.

It prints its URL and its log's path. One byte of input starts a chat, with a turn every SECONDS, and a
second byte makes every turn miss the cache. It ends when its input does.
"""

import itertools
import json
import os
import random
import select
import signal
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MODEL = "stand-in.gguf"
START = f"""\
srv    load_model: loading model '{MODEL}'
srv    load_model: initializing slots, n_slots = 1
slot   load_model: id  0 | task -1 | new slot, n_ctx = 131072
srv          main: model loaded
srv  update_slots: all slots are idle
"""
_ROUTES = {"/props": {"default_generation_settings": {}}, "/v1/models": {"data": [{"id": MODEL}]}}
_FIRST_PROMPT, _QUESTION, _REPLY, _TURNS = 8000, 150, 100, 200


def _timing(name: str, tokens: int, per_second: float) -> str:
    each = 1000 / per_second
    rates = f"{each:8.2f} ms per token, {per_second:8.2f} tokens per second"
    return f"{name:>11} time = {tokens * each:10.2f} ms / {tokens:5} tokens ({rates})"


def turn(number: int, *, lost: bool = False) -> str:
    """What llama-server would log for one turn of a growing chat."""
    earlier = number % _TURNS
    depth, slot = _FIRST_PROMPT + earlier * (_QUESTION + _REPLY), f"id  0 | task {number * _REPLY} |"
    read = depth if lost or not earlier else _QUESTION
    prefill, decode = 400, 50 / (1 + depth / 40_000) * random.uniform(0.98, 1.02)
    total = 1000 * (read / prefill + _REPLY / decode)
    return (
        f"slot launch_slot_: {slot} processing task, is_child = 0\n"
        f"slot print_timing: {slot} \n"
        f"{_timing('prompt eval', read, prefill)}\n{_timing('eval', _REPLY, decode)}\n"
        f"      total time = {total:10.2f} ms / {read + _REPLY:5} tokens\n"
        f"slot      release: {slot} stop processing: n_tokens = {depth + _REPLY - 1}, truncated = 0\n"
        "srv  update_slots: all slots are idle\n"
    )


class _Routes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path in _ROUTES else 404)
        self.end_headers()
        self.wfile.write(json.dumps(_ROUTES.get(self.path, {})).encode())

    def log_message(self, *_: object) -> None:
        pass


def main(seconds: float) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Routes)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with (
        tempfile.TemporaryDirectory(prefix="latmond-demo-") as folder,
        Path(folder, "server.log").open("w", buffering=1) as log,
    ):
        log.write(START)
        print(json.dumps({"url": f"http://127.0.0.1:{server.server_port}", "log": log.name}), flush=True)
        turns, told = itertools.count(), 0
        while True:
            if not select.select([0], [], [], seconds if told else None)[0]:
                log.write(turn(next(turns), lost=told > 1))
            elif os.read(0, 1):
                told += 1
            else:
                return


if __name__ == "__main__":
    main(float(sys.argv[1]))
