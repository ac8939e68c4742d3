"""Allows for the length of each request, where a table counts its tokens: a longer reply is no slowdown."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import median

from latmond.core.text import clean
from latmond.workbench.analyze.series import names
from latmond.workbench.analyze.series.model import Column

_FEWEST_ROWS = 10
_PAIRS = 300
_FIXED_COSTS = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.6, 1, 2, 4, 8)  # in typical requests
_PROMPT_COSTS = (0, 0.01, 0.03, 0.1, 0.3)  # of a prompt's token, in tokens of a reply
_CLEARLY_BETTER = 0.9

_Weights = tuple[float, float, float]
"""What a token of the reply, a token of the prompt and the request itself each cost."""


def _weights(name: str, rows: Sequence[tuple[float, float, float]]) -> _Weights:
    """The usual weights, unless others make rows that are a tenth of the file apart clearly more alike.

    The quarter of the pairs that differ most is left out: it has those that span a slowdown's start or end.
    """
    lag = len(rows) // 10
    pairs = [(rows[at - lag], rows[at]) for at in range(lag, len(rows), 1 + len(rows) // _PAIRS)]

    def scatter(weights: _Weights) -> float:
        def pace(row: tuple[float, float, float]) -> float:
            return math.log(row[0]) - math.log(weights[0] * row[1] + weights[1] * row[2] + weights[2])

        return sum(sorted(abs(pace(a) - pace(b)) for a, b in pairs)[: 3 * len(pairs) // 4])

    reply, prompt = median(row[1] for row in rows), median(row[2] for row in rows)
    unweighted = (0.0, 0.0, 1.0)
    usual = (1.0, 0.0, 0.0) if reply and not names.is_before_reply(name) else unweighted
    others: list[_Weights] = [unweighted]
    if reply:
        others += [(1, share, cost * reply) for share, cost in product(_PROMPT_COSTS, _FIXED_COSTS)]
    if prompt:
        others += [(0, 1, cost * prompt) for cost in _FIXED_COSTS]
    best = min(others, key=scatter)
    return best if scatter(best) + 1e-9 < _CLEARLY_BETTER * scatter(usual) else usual


def with_lengths(latency: Column, counts: Sequence[Column]) -> Column:
    """`counts` are the columns of tokens in the same rows."""
    if latency.problem or names.is_per_token(latency.name):
        return latency
    counts = sorted(counts, key=lambda column: "total" in names.words(column.name))
    reply, prompt = (
        next((each for each in counts if names.is_prompt_count(each.name) is wanted), None)
        for wanted in (False, True)
    )
    zeros = array("d", [0]) * len(latency.values)
    replies, prompts = (each.values if each else zeros for each in (reply, prompt))
    step = 1 + len(zeros) // (10 * _PAIRS)
    rows = [
        row
        for row in zip(latency.values[::step], replies[::step], prompts[::step], strict=True)
        if all(0 < value < 1e30 for value, each in zip(row, (latency, reply, prompt), strict=True) if each)
    ]
    if len(rows) < _FEWEST_ROWS or len({row[1:] for row in rows}) == 1:
        return latency
    per_reply, per_prompt, fixed = _weights(latency.name, rows)
    if not (used := [each for each, weight in ((reply, per_reply), (prompt, per_prompt)) if each and weight]):
        return latency
    typical = median(per_reply * a + per_prompt * b + fixed for _, a, b in rows)
    counted = zip(replies, prompts, strict=True)
    # A count that is missing must not spoil the length where its weight is 0.
    work = ((per_reply and per_reply * a) + (per_prompt and per_prompt * b) + fixed for a, b in counted)
    lengths = array("d", (each / typical for each in work))
    return replace(latency, lengths=lengths, lengths_from=tuple(clean(each.name) for each in used))
