"""Every parser of our own, with the errors that it documents. Each target is made in a folder of its own."""

import asyncio
import json
import math
import shutil
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple

import trustme

from latmond.canaries.llm.asker import Asker
from latmond.canaries.llm.http import Http
from latmond.canaries.llm.stream import Stream
from latmond.canaries.llm.traffic import Traffic
from latmond.cli import numbers
from latmond.core.address import split_address
from latmond.core.errors import InputError
from latmond.core.llm import LlmError, LlmReason
from latmond.core.readings import HOST, MemoryUse, UnavailableError
from latmond.core.readings import Quantity as Q
from latmond.core.records import Request
from latmond.core.units import GIB, parse_duration, parse_size
from latmond.export.exposition import encode
from latmond.export.web_config import load_web_config
from latmond.sensors.apple.channels import parse_clocks
from latmond.sensors.apple.ioreg_child import parse_ioreg
from latmond.sensors.apple.libsystem import parse_arguments
from latmond.sensors.fdinfo import parse_fdinfo
from latmond.sensors.gpu_metrics import parse_gpu_metrics
from latmond.sensors.naming import process_name
from latmond.sensors.plausible import Screen
from latmond.sensors.registry import build_sensors
from latmond.series.model import Hints
from latmond.series.read import read_series
from latmond.settings.load import load
from latmond.settings.plan import plan_canaries, plan_llms
from latmond.store import control
from latmond.store.database import FILE_NAME
from latmond.workbench.predict.devices import load_devices
from latmond.workbench.predict.load import load_model
from latmond.workbench.predict.quants import parse_quant
from latmond.workbench.predict.roofline import Job, predict_model
from latmond.workbench.profile_files import read_saved
from tests.fuzz import seeds
from tests.support import llm
from tests.support.apple_mac import Mac
from tests.support.bench import probe, sample
from tests.support.gguf_files import write_gguf
from tests.support.recording import Recording
from tests.support.strix_halo import gpu_metrics_v3, strix_halo

_DEVICE = load_devices()["m2-max"]


class Target(NamedTuple):
    parse: Callable[..., object]
    seeds: list
    """Bytes, or for input in many parts a pair: which part, and its bytes."""
    errors: tuple[type[Exception], ...] = ()
    cost: int = 1
    """It gets this many times fewer cases."""


def _text(parse, *valid, error=ValueError):
    return lambda _: Target(lambda data: parse(data.decode(errors="surrogateescape")), list(valid), (error,))


def _file(path, parse, valid, cost=2):
    def through_the_file(data):
        path.write_bytes(data)
        parse(path)

    return Target(through_the_file, valid, (InputError,), cost)


def linux_sensors(folder):
    host = strix_halo(folder)
    files = {p: p.read_bytes() for p in sorted(folder.rglob("*")) if not p.is_symlink() and p.is_file()}

    def read(path, data):
        sensors = [each for each in build_sensors(host.options(), "linux") if each.name != "daemon"]
        for now, content in ((0, data), (20, files[path])):  # Rates span the damage.
            path.write_bytes(content)
            for sensor in sensors:
                with suppress(OSError, ValueError, UnavailableError):
                    assert all(math.isfinite(each.value) for each in sensor.read(now).readings)

    return Target(read, list(files.items()), cost=10)


def fdinfo(folder):
    procfs = strix_halo(folder).procfs
    return Target(parse_fdinfo, [(procfs / name).read_bytes() for name in ("701/fdinfo/5", "800/fdinfo/6")])


def ioreg(_):
    mac = Mac()
    mac.process(7, "a")
    mac.client(1, 7, 2.5)
    return Target(parse_ioreg, [mac.ioreg()], (ValueError,))


def settings(folder):
    def plan(path):
        loaded = load(path, environ={})
        return plan_canaries(loaded), plan_llms(loaded)

    (folder / "a.onnx").touch()
    return _file(folder / "latmond.toml", plan, seeds.SETTINGS, cost=5)


def web_config(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return _file(folder / "web.yml", load_web_config, seeds.WEB_CONFIGS, cost=4)


def llm_stream(_):
    def parse(data):
        stream = Stream(0.0, 32)
        for at in range(0, len(data), 90):
            stream.feed(data[at : at + 90], 1 + at / 1000)
        stream.result(2 + len(data) / 1000)

    timings = {"predicted_n": 3, "predicted_ms": 9, "prompt_n": 20, "prompt_ms": 5}
    replies = llm.tokens(3, timings=timings, usage={"completion_tokens": 3}), llm.GENERATED
    return Target(parse, [b"".join(p for p in each if isinstance(p, bytes)) for each in replies], (LlmError,))


class _Replies(Http):
    """Answers from a table, with no socket."""

    def __init__(self, routes):
        self.routes, self.software = routes, ""

    async def read(self, path, body=None):
        if (reply := self.routes.get(path.partition("?")[0])) is None:
            raise LlmError(LlmReason.SERVER_ERROR, "not found", 404)
        return reply


def llm_dialects(_):
    async def visit(http):
        look = await Asker(http).look()
        for model in look.models[:1]:
            await Traffic(http).add_to(look, model)

    counters = {"requests_processing": 1, "tokens_predicted_total": 9, "tokens_predicted_seconds_total": 2}
    servers = [
        {
            path: json.dumps(reply).encode() if isinstance(reply, dict) else b"".join(reply)
            for path, reply in routes.items()
            if path not in (*llm.CHAT, "/api/generate", "/api/show")
        }
        for routes in (llm.llama_server(**counters), *llm.others(True).values())
    ]
    return Target(
        lambda place, data: asyncio.run(visit(_Replies(place[0] | {place[1]: data}))),
        [((routes, path), reply) for routes in servers for path, reply in routes.items()],
        (LlmError,),
        cost=2,
    )


def stored_records(folder):
    """A damaged row may cost the store, but never the daemon."""
    memory = sample(
        (Q.MEMORY_TOTAL, 32 * GIB),
        (Q.MEMORY_AVAILABLE, 9 * GIB),
        (Q.OOM_KILLS, 1),
        uses=[MemoryUse(HOST, GIB)],
    )
    whole, work, first = folder / "whole", folder / "work", None
    for runtime in ("numpy 1", "numpy 2"):
        first = Recording(whole, first)
        first.step(probe(0.01, runtime=runtime), 130, memory=sample(uses=memory.uses))
        first.step(probe(0.03, runtime=runtime), 10, memory=memory)
        first.stop()
    control.carry_out(whole, Request("accept", "none"))
    control.set_pause(whole, 1, "a test")
    with closing(sqlite3.connect(whole / FILE_NAME)) as db, db:
        db.execute("UPDATE pauses SET record = json_set(record, '$.until', 5)")
        rows = [
            ((table, row), zlib.decompress(record) if table == "leaks" else record.encode())
            for table in ("incidents", "baselines", "leaks", "heartbeat", "requests", "pauses")
            for row, record in db.execute(f"SELECT rowid, record FROM {table}")
        ]

    def resume(place, data):
        shutil.copytree(whole, work, dirs_exist_ok=True)
        record = zlib.compress(data) if place[0] == "leaks" else data.decode(errors="replace")
        with closing(sqlite3.connect(work / FILE_NAME)) as db, db:
            db.execute(f"UPDATE {place[0]} SET record = ? WHERE rowid = ?", (record, place[1]))
        run = Recording(work, first)
        try:
            encode(run.step(probe(0.01, runtime="numpy 2"), 2, memory=memory))
        finally:
            run.kill()
        control.incidents(work)

    return Target(resume, rows, (InputError,), cost=20)


def _predict(path):
    json.dumps(predict_model(load_model(path), _DEVICE, Job(context=100)), allow_nan=False)


def gguf(folder):
    fields = {"attention.sliding_window": 10, "attention.head_count_kv": [1, 4]}
    whole = write_gguf(folder / "whole.gguf", fields=fields).read_bytes()
    # Only the header is damaged, since the weights are never read.
    target = _file(folder / "a.gguf", _predict, [whole[:1024]])
    return target._replace(parse=lambda data: target.parse(data + whole[1024:]))


TARGETS = {
    **{each.__name__: each for each in (linux_sensors, fdinfo, ioreg, settings, web_config)},
    **{each.__name__: each for each in (llm_stream, llm_dialects, stored_records, gguf)},
    "gpu_metrics": lambda _: Target(
        lambda data: parse_gpu_metrics(data, Screen()), [gpu_metrics_v3()], (ValueError,)
    ),
    "apple_clocks": lambda _: Target(parse_clocks, [b"\0\xca\x9a\x3b\1\0\0\0" * 4], (ValueError,)),
    "apple_arguments": lambda _: Target(parse_arguments, [b"\2\0\0\0/bin/a\0\0a\0b\0C=d\0"], (ValueError,)),
    "process_names": lambda _: Target(
        lambda data: process_name(data[:7], data.split(b"\0")),
        [b"python3\0-X\0dev\0-um\0a.b\0c", b"python3\0-W\0ignore\0/srv/a.py", b"node\0--a=1\0/b/c.js"],
    ),
    "durations": _text(parse_duration, b"0.2", b"200ms", b"1m30s"),
    "sizes": _text(parse_size, b"4096", b"1.5 GB", b"512MiB"),
    "addresses": _text(split_address, b"127.0.0.1:80", b"[::1]:80"),
    "quants": _text(parse_quant, b"q4_k_m", b"fp16", b"4.5", error=InputError),
    "counts": _text(
        lambda text: numbers.count("--params", text, 1, 1e15), b"6.74B", b"135M", error=InputError
    ),
    "contexts": _text(lambda text: numbers.whole("--context", text), b"32k", b"8", error=InputError),
    "series": lambda _: Target(lambda data: read_series(data, Hints()), seeds.SERIES, (InputError,)),
    "config_json": lambda folder: _file(folder / "config.json", _predict, seeds.MODEL_CONFIGS),
    "profiles": lambda folder: _file(folder / "a.json", lambda path: read_saved(str(path)), seeds.PROFILES),
}
