"""Feeds a saved server log to the judge that the daemon uses."""

import codecs
import re
from dataclasses import dataclass, field, replace

from latmond.core.errors import InputError
from latmond.detect.requests.baseline import points_of
from latmond.detect.requests.judge import RequestJudge
from latmond.llm.logs import LogParser
from latmond.model.evidence import in_words
from latmond.model.requests import Exit, ModelLoad, ModelSpeed, Record, Request, RequestVerdict
from latmond.model.verdicts import Cause

_MARKS = (" | task ", "eval time =", "[GIN] ", "ChatCompletionChunk: ", "Chat completion: ", "#running-req")
_CHANGED = "Go back to the earlier build or flags, if you want the earlier speed."
_UNEXPLAINED = "A log cannot show why. While `latmond run` watches, it names what else uses the machine."


@dataclass
class LogEpisode:
    raised_at: int
    cause: Cause
    model: str
    evidence: str
    advice: str
    cleared_at: int | None = None
    raised_time: float | None = None


@dataclass
class LogAnalysis:
    server: str = ""
    requests: list[Request] = field(default_factory=list)
    episodes: list[LogEpisode] = field(default_factory=list)
    speeds: dict[str, ModelSpeed] = field(default_factory=dict)
    compared: dict[str, list[tuple[int, float, bool]]] = field(default_factory=dict)
    """For each model, the depth and speed of the requests that could be compared, and whether in alarm."""
    loads: int = 0
    crashes: int = 0
    judged: bool = False

    @property
    def verdict(self) -> str:
        return "saturated" if self.episodes else "healthy" if self.judged else "too_few_samples"

    def follow(self, verdict: RequestVerdict, at: float | None) -> None:
        """Call it before the request is added, so that a load counts with the request that follows it."""
        last = self.episodes[-1] if self.episodes and self.episodes[-1].cleared_at is None else None
        self.judged |= verdict.judged
        if last and last.cause is not verdict.cause:
            last.cleared_at, last = len(self.requests), None
        if verdict.cause and (not last or verdict.slow):
            evidence, advice = in_words(verdict.evidence), self._advice(verdict.cause, verdict.changed)
            if last:
                last.evidence, last.advice = evidence, advice
            else:
                episode = LogEpisode(
                    len(self.requests), verdict.cause, verdict.model, evidence, advice, None, at
                )
                self.episodes.append(episode)

    def _advice(self, cause: Cause, changed: bool) -> str:
        from latmond.llm.kinds import KINDS  # Here, since it brings an HTTP client.

        fixes = next(kind.fixes for kind in KINDS if kind.name == self.server)
        return fixes.get(cause) or (_CHANGED if changed else _UNEXPLAINED)


def _add(result: LogAnalysis, judge: RequestJudge, record: Record, uptime: float) -> None:
    if isinstance(record, Exit):
        result.crashes += record.crashed
    elif isinstance(record, ModelLoad):
        result.loads += 1
        if record.at is None and not uptime:  # With no clock, two loads may be days apart.
            record = replace(record, after_idling=True)
        result.follow(judge.observe(record, uptime), record.at)
    elif isinstance(record, Request):
        verdict = judge.observe(record, uptime)
        result.follow(verdict, record.ended)
        result.requests.append(record)
        if point := points_of(record, 0).get("decode"):
            drawn = round(point.depth), 1 / point.seconds, verdict.cause is not None
            result.compared.setdefault(record.model, []).append(drawn)


def replay_log(data: bytes) -> LogAnalysis | None:
    """None if it is not a server's log."""
    # llama.cpp prints tokens that are cut in the middle of a character, so a bad byte is no error.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8", "replace")
    if " - INFO - Prompt processing progress: " in text:
        raise InputError("is a log of mlx_lm.server, which does not log the speed of its replies")
    if not any(mark in text for mark in _MARKS):
        return None
    parser, judge, result = LogParser(), RequestJudge("log"), LogAnalysis()
    for line in re.finditer(r"[^\r\n]+", text):
        for record in parser.feed(line[0]):
            result.server = parser.format
            _add(result, judge, record, parser.uptime)
    for record in parser.flush():
        _add(result, judge, record, parser.uptime)
    if not parser.format:
        return None
    if not result.requests:
        raise InputError(f"is a log of {parser.format}, but holds no finished request")
    result.server, result.speeds = parser.format, judge.speeds()
    return result
