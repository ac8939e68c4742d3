"""The servers that tell of a request in one line."""

import re
from collections.abc import Iterator

from latmond.llm.logs.lines import COUNT, NUMBER, Line, Rule, model_name
from latmond.model.requests import Record, Request

_SGLANG_STEPS = 40  # between two of its lines, by default


def _number(text: str, key: str) -> float | None:
    """A quote inside a reply is escaped, so the reply's text cannot match."""
    found = re.search(rf'(?<!\\)"{key}": ?{NUMBER}', text)
    return float(found[1]) if found else None


def _fastflowlm(line: Line) -> Iterator[Record]:
    chunk = line.found[0]
    new, generated, held = (_number(chunk, f"{key}_tokens") for key in ("prompt", "completion", "active_kv"))
    if new is None or generated is None or not (decode := _number(chunk, "decoding_duration")):
        return
    name = re.search(r'(?<!\\)"model": ?"([^"]*)"', chunk)
    depth = int(max(new, held - generated)) if held else None
    yield Request(
        model_name(name[1]) if name else "",
        ended=line.at,
        cached_tokens=None if depth is None else depth - int(new),
        new_tokens=int(new),
        prefill_seconds=_number(chunk, "prefill_duration_ttft"),
        generated_tokens=int(generated),
        decode_seconds=decode,
        depth=depth,
    )


class Omlx:
    def __init__(self) -> None:
        self._last_end = 0.0

    def rules(self) -> list[Rule]:
        rest = rf"(?:model=([^,]+), )?{COUNT} tokens in {NUMBER}s \({NUMBER} tok/s\), prompt: {COUNT}"
        return [("Chat completion: ", rest, self._completed)]

    def _completed(self, line: Line) -> Iterator[Record]:
        name, at = model_name(line.found[1] or ""), line.at
        tokens, seconds, speed, depth = map(float, line.found.groups()[1:])
        # The speed of a reply that was not streamed includes its prefill, and so tells nothing of decoding.
        decode_only = speed > 0 and tokens < 0.98 * (speed - 0.05) * seconds
        overlapped = bool(at and at - seconds < self._last_end - 1)
        self._last_end = at or 0
        yield Request(
            name,
            ended=at,
            generated_tokens=int(tokens),
            decode_seconds=(tokens - 1) / speed if decode_only and tokens > 1 else None,
            depth=int(depth),
            seconds=seconds,
            overlapped=overlapped,
            any_model=not name,
        )


class SgLang:
    """It logs batches, not requests. The second line of a lone request's decoding stands for that request:
    the first includes the pause before it."""

    def __init__(self) -> None:
        self._alone = 0

    def rules(self) -> list[Rule]:
        decode = rf".*?#running-req: {COUNT}, #(?:full )?token: {COUNT}(.*)\(token/s\): {NUMBER}"
        return [("Prefill batch", r".*#new-seq", self._prefill), ("Decode batch", decode, self._decode)]

    def _prefill(self, line: Line) -> None:
        self._alone = 0

    def _decode(self, line: Line) -> Iterator[Record]:
        running, depth, middle, speed = line.found.groups()
        self._alone = self._alone + 1 if running == "1" else 0
        if self._alone == 2 and float(speed) and "accept len" not in middle:
            seconds = _SGLANG_STEPS / float(speed)
            yield Request(
                ended=line.at, generated_tokens=_SGLANG_STEPS + 1, decode_seconds=seconds, depth=int(depth)
            )


FASTFLOWLM: list[Rule] = [("ChatCompletionChunk: ", r'.*"usage".*', _fastflowlm)]
