"""Ollama's own lines. From 0.30 its log also holds llama-server's, which give the speeds."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, tzinfo

from latmond.core.text import clean
from latmond.llm.logs.lines import COUNT, NUMBER, Line, Rule, model_name, unix_time
from latmond.llm.logs.llama_cpp import LlamaCpp
from latmond.llm.logs.runners import Runner
from latmond.model.requests import Exit, Record, Request

_GENERATES = ("/api/chat", "/api/generate", "/completions", "/v1/messages", "/v1/responses")
_EMBEDS = ("/embed", "/embeddings")
_ACCESS = r'(\d{4}/\d\d/\d\d - \d\d:\d\d:\d\d) \| *(\d{3}) *\| *(\S{1,40}) *\|[^|]*\| *POST +"([^"?]*)'
_NOT_CANCELLED = r"(?!.*cancel)"
_DURATION = re.compile(rf"{NUMBER}(h|ms|m|s|ns|\D{{1,2}}s)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "ns": 1e-9}


def _seconds(text: str) -> float:
    """From Go's `1m2.5s`. Any other unit is microseconds, whose sign is often garbled."""
    return sum(float(number) * _SECONDS.get(unit, 1e-6) for number, unit in _DURATION.findall(text))


class Ollama:
    def __init__(self, llama: LlamaCpp, name_of: Callable[[str], str] | None) -> None:
        self._llama, self._name_of = llama, name_of
        self._digest = ""
        """The latest runner's name, while no better one is known."""
        self.has_speeds = False
        self._version = ""
        self._zone: tzinfo | None = None
        self._keep_alive = 300.0
        self._last_use: float | None = None
        self._timed: Request | None = None
        self._unanswered = 0
        self._repeated = self._crashed = self._just_loaded = self._erred = False

    def rules(self) -> list[Rule]:
        return [
            ("[GIN] ", _ACCESS, self._answered),
            ('msg="Listening on ', r"\S+ \(version ([\w.+-]{1,40})\)", self._started),
            ('msg="server config"', r".*OLLAMA_KEEP_ALIVE:(\S{1,40})", self._configured),
            ('msg="starting ', r'(?:llama.server|runner)" cmd=".*? --model (.+?)( -.*)?"', self._loading),
            ("msg=offload ", r".*layers\.requested=\d", self._layers_chosen),
            ('msg="offloaded ', rf"{COUNT}/{COUNT} layers", self._offloaded),
            ("msg=load request=", rf".* Parallel:{COUNT}.* KvSize:{COUNT}", self._context),
            ("print_info: general.name", r" *= (.+)", self._named),
            ('msg="llama', rf"(?: runner|-server) started in {NUMBER} seconds", self._loaded),
            ('msg="llama', r'(?: runner|-server) terminated"(?! error="signal: killed)', self._crash),
            ('msg="post predict"', r".*(?:EOF|connection re)", self._crash),
            ('msg="prediction aborted, token repeat limit', "", self._repeats),
            ('msg="Load failed"', _NOT_CANCELLED, self._error),
            ("level=ERROR ", _NOT_CANCELLED, self._error),
        ]

    def _runner(self, line: Line) -> Runner:
        if date := line.date:
            self._zone = date.tzinfo
        self._llama.embedded = self._llama.embedded or Runner(fitted=True)
        return self._llama.embedded

    def _started(self, line: Line) -> Iterator[Record]:
        yield from self._all_ended()
        self._version, self._last_use = line.found[1], None
        self.has_speeds = [int(part) for part in re.findall(r"\d+", self._version)[:2]] >= [0, 30]
        self._llama.runners.clear()
        self._llama.embedded = None
        self._runner(line)

    def _configured(self, line: Line) -> None:
        self._keep_alive = _seconds(line.found[1])

    def _loading(self, line: Line) -> Iterator[Record]:
        yield from self.hold(self._llama.unheard())
        self._runner(line)
        blob, arguments = model_name(line.found[1]).removeprefix("sha256-"), line.found[2] or ""
        name = self._name_of(line.found[1]) if self._name_of else ""
        self._digest = "" if name else blob[:12]
        runner = Runner(name or self._digest, self._version, loading=True, fitted=" -ngl " not in arguments)
        if context := re.search(rf" (?:-c|--ctx-size) {COUNT}", arguments):
            runner.context = int(context[1])
        self._llama.embedded, self._crashed = self._llama.runners.put(blob, runner), False

    def _layers_chosen(self, line: Line) -> None:
        self._runner(line).fitted = False

    def _offloaded(self, line: Line) -> None:
        self._llama.offloaded(self._runner(line), int(line.found[1]), int(line.found[2]))

    def _context(self, line: Line) -> None:
        self._runner(line).context = int(line.found[2]) // max(1, int(line.found[1]))

    def _named(self, line: Line) -> None:
        """The log has no `qwen3:8b`. The file's digest stays, since quantisations share a name."""
        runner = self._llama.embedded
        if (
            runner
            and runner.loading
            and runner.model == self._digest != ""
            and line.found[1].strip() != "n/a"
        ):
            runner.model = f"{clean(model_name(line.found[1]), 40)} ({runner.model[:6]})"

    def _loaded(self, line: Line) -> Iterator[Record]:
        runner, seconds, at = self._runner(line), float(line.found[1]), line.at
        if not runner.loading:  # The line is repeated for each request that waited.
            return
        # Only a debug log tells of an unload, but one follows this much idling.
        idled = bool(at and self._last_use and at - self._last_use >= self._keep_alive)
        yield self._llama.load(runner, at, seconds, idled)
        self._just_loaded, self._crashed, runner.gpu_ratio = True, False, None

    def _all_ended(self) -> Iterator[Record]:
        yield from self.hold(self._llama.all_ended())
        yield from self.flush()
        self._unanswered = 0

    def _crash(self, line: Line) -> Iterator[Record]:
        self._runner(line)
        yield from self._all_ended()
        if not self._crashed:
            yield Exit(crashed=True, runner=True)
        self._crashed = self._erred = True

    def _error(self, line: Line) -> None:
        self._erred = True

    def _repeats(self, line: Line) -> None:
        self._repeated = True

    def hold(self, records: Iterable[Record]) -> Iterator[Record]:
        """Keeps a runner's request until Ollama's access line tells how it ended, and how long it waited."""
        for record in records:
            if isinstance(record, Request) and self._llama.embedded:
                yield from self.flush()
                self._timed, self._unanswered = record, self._unanswered + 1
            else:
                yield record

    def flush(self) -> Iterator[Record]:
        if timed := self._timed:
            self._timed = None
            yield timed

    def _ended(self, line: Line) -> float | None:
        if line.read_at is None:
            with suppress(ValueError):
                written = line.found[1].replace("/", "-").replace(" - ", "T")
                return unix_time(datetime.fromisoformat(written).replace(tzinfo=self._zone))
        return line.read_at

    def _answered(self, line: Line) -> Iterator[Record]:
        _, status, duration, path = line.found.groups()
        if not path.endswith(_GENERATES + _EMBEDS):
            return
        self._llama.embedded = self._llama.embedded or Runner(fitted=True)
        self._last_use = ended = self._ended(line)
        yield from self.hold([*self._llama.flush(), *self._llama.unheard()])
        if path.endswith(_EMBEDS):
            return
        # A request that its client cancels gets a 500 too, so a failure needs an error of its own.
        timed, seconds, failed = self._timed, _seconds(duration), status.startswith("5") and self._erred
        self._erred = False
        if timed and self._unanswered == 1 and not timed.overlapped:
            own = (timed.prefill_seconds or 0) + (timed.decode_seconds or 0)
            queued = None if self._just_loaded else max(0, seconds - own)
            timed = replace(timed, seconds=seconds, queued_seconds=queued)
        if timed:
            yield replace(timed, ended=ended, failed=failed, repeated=self._repeated)
        elif failed or (status == "200" and not self._llama.has_timed):
            # Only a log that was read from the server's start shows that there is no other model.
            model = self._llama.runners.only_model() if self._version else ""
            yield Request(
                model,
                ended=ended,
                seconds=seconds,
                failed=failed,
                repeated=self._repeated,
                any_model=not model,
            )
        self._timed, self._unanswered, self._repeated, self._just_loaded = None, 0, False, False
