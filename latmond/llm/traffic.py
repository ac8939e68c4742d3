"""Other people's requests and their speed, from one reading of a server's counters to the next."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from latmond.core.text import clean
from latmond.llm.fields import per_second
from latmond.model.requests import Request, Software

MAX_RECORDS = 100
"""For one poll. The oldest are dropped."""
_LEAST_TOKENS = 32
_LEAST_SHARE = 2e-4
"""Of a counter. llama.cpp prints six digits, so a smaller change could be over 5% off."""
_ALONE_SHARE = 0.98
_PHASES = {"decode": ("generated", "decode_seconds"), "prefill": ("new", "prefill_seconds")}


@dataclass(frozen=True)
class Reading:
    """What a server has counted for one model since it started."""

    totals: dict[str, float | None]
    """None where it does not tell. The keys are:

    - `requests` that have finished, and their `generated` tokens, `drafted` tokens and `decode_seconds`;
    - their prompts' `depth`, `cached` and `new` tokens, `prefill_seconds` and `queued_seconds`;
    - `steps` that requests have taken, and the `lone_steps` that no other request shared;
    - the `deepest` context that it has ever held.
    """
    running: float | None = None
    errors: dict[str, float] = field(default_factory=dict)
    """By how much a total may be off, if by more than rounding to six digits."""
    latest: Request | None = None
    """From a server that tells only of its latest request, and counts only `requests`."""
    replies: dict[float, float] = field(default_factory=dict)
    """From a server that does not count `requests`: the tokens of each slot's latest reply, by its task."""
    early_prompts: bool = False
    """It counts a prompt before its request ends, so the two match only between requests."""
    started: float | None = None
    """When the server started, which shows a restart after which the totals have already caught up."""


def model_name(name: str) -> str:
    return clean(name.rpartition("/")[2])


def whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _change(before: Reading, now: Reading) -> dict[str, float]:
    return {
        key: total - then
        for key, total in now.totals.items()
        if total is not None and (then := before.totals.get(key)) is not None
    }


def _restarted(before: Reading, now: Reading) -> bool:
    # What is worked out from rounded figures, or from two counters, can fall without a restart.
    worked_out = {"steps", "lone_steps", *now.errors}
    fell = any(more < 0 for key, more in _change(before, now).items() if key not in worked_out)
    return fell or now.started != before.started


def _exact(now: Reading, more: dict[str, float], *keys: str) -> bool:
    """Whether these changes are told, and large enough that rounding does not matter."""
    return all(
        key in more and more[key] >= max(_LEAST_SHARE * (now.totals[key] or 0), 40 * now.errors.get(key, 0))
        for key in keys
    )


def _means(before: Reading, now: Reading, shared: bool | None) -> Request | None:
    """`shared` is whether requests ran side by side, and None if the server does not show it."""
    more, between_requests = _change(before, now), before.running == 0 and now.running == 0
    if "requests" in more:
        count, counted = round(more["requests"]), True
    elif more.get("generated"):
        replies = [tokens for task, tokens in now.replies.items() if task not in before.replies]
        counted = between_requests and sum(replies) == more["generated"]
        count = max(len(replies), 1)
    else:
        return None
    if count < 1:
        return None
    overlapped = not (counted and count == 1 and between_requests) if shared is None else shared
    if now.latest:
        return replace(now.latest, overlapped=overlapped)
    mean = {key: value / count for key, value in more.items()}
    decode = mean["decode_seconds"] if _exact(now, more, *_PHASES["decode"]) else None
    request = Request(
        generated_tokens=whole(mean.get("generated")),
        decode_seconds=decode,
        drafted_tokens=whole(mean.get("drafted")),
        overlapped=overlapped,
        count=count,
    )
    # If `count` is only the least that there were, their prompts' means would be too large.
    matched = counted and (between_requests or not now.early_prompts)
    return _with_prompts(request, now, more) if matched else request


def _with_prompts(request: Request, now: Reading, more: dict[str, float]) -> Request:
    mean = {key: value / request.count for key, value in more.items()}
    new, cached, depth = mean.get("new"), mean.get("cached"), mean.get("depth")
    if depth is None and new is not None and cached is not None:
        depth = new + cached
    elif depth is None and request.count == 1 and more.get("deepest"):
        # It was the deepest yet, and its last token was never put in the context.
        depth = (now.totals["deepest"] or 0) - more.get("generated", 0) + 1
    if depth is not None and max(new or 0, cached or 0) > depth:
        return request
    if depth is not None and cached is None and new is not None:
        cached = depth - new
    return replace(
        request,
        depth=whole(depth),
        cached_tokens=whole(cached),
        new_tokens=whole(depth - cached if new is None and depth is not None and cached is not None else new),
        prefill_seconds=mean["prefill_seconds"] if _exact(now, more, "prefill_seconds") else None,
        queued_seconds=mean.get("queued_seconds"),
    )


class _Model:
    def __init__(self, reading: Reading) -> None:
        self.reading, self._since = reading, dict.fromkeys(_PHASES, reading)
        self._shared = reading.running != 0
        """The requests that were running at the last reading may have had company before it."""

    def request(self, now: Reading) -> Request | None:
        before, self.reading = self.reading, now
        more = _change(before, now)
        shared = more["lone_steps"] < _ALONE_SHARE * more["steps"] if "lone_steps" in more else None
        request = _means(before, now, None if shared is None else shared or self._shared)
        self._shared = now.running != 0 and bool(shared or (self._shared and not request))
        return request

    def rates(self) -> dict[str, float]:
        """Tokens a second by phase. A change that is too small to time is left to add up."""
        rates = {}
        for phase, (tokens, seconds) in _PHASES.items():
            more = _change(self._since[phase], self.reading)
            if _exact(self.reading, more, tokens, seconds) and more[tokens] >= _LEAST_TOKENS:
                untimed = more.get("requests", 0) if phase == "decode" else 0  # Each one's first token.
                if rate := per_second(more[tokens] - untimed, more[seconds]):
                    rates[phase] = rate
                self._since[phase] = self.reading
        return rates


class Traffic:
    def __init__(self) -> None:
        self.fresh: set[str] = set()
        """The models that have been read in this poll."""
        self._models: dict[str, _Model] = {}
        self._records = deque[Request](maxlen=MAX_RECORDS)

    @property
    def counting(self) -> bool:
        return any(
            total is not None for each in self._models.values() for total in each.reading.totals.values()
        )

    def read(self, model: str, reading: Reading, build: str, at: float) -> dict[str, float]:
        """Keeps what has finished since the last reading, and gives its tokens a second by phase."""
        self.fresh.add(model)
        known = self._models.get(model)
        told = {key for key, total in reading.totals.items() if total is not None}
        if not known or _restarted(known.reading, reading) or told != _change(known.reading, reading).keys():
            self._models[model] = _Model(reading)
            return {}
        if request := known.request(reading):
            name = model_name(request.model or model)
            self._records.append(replace(request, model=name, software=Software(clean(build)), ended=at))
        if (
            request
            and reading.latest
            and (rate := per_second(request.generated_tokens, request.decode_seconds))
        ):
            return {"decode": rate}
        return known.rates()

    def add(self, request: Request) -> None:
        self._records.append(request)

    def take(self) -> tuple[Request, ...]:
        """Ends a poll."""
        records = tuple(self._records)
        self._records.clear()
        self.fresh.clear()
        return records

    def keep(self, models: Collection[str]) -> None:
        """Any other model's next reading only starts its count again."""
        self._models = {name: each for name, each in self._models.items() if name in models}

    def skip_probe(self) -> None:
        """Drops what was read after a probe. If that did not show the probe, the next reading is dropped."""
        shown = {request.model for request in self.take()}
        self._models = {
            name: _Model(each.reading)
            for name, each in self._models.items()
            if model_name(name) in shown or (shown and not name)
        }
