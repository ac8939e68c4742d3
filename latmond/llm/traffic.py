"""The speed of other people's requests, from a server's counters of tokens and seconds."""

from collections.abc import Mapping

from latmond.llm.fields import metric, per_second

Counters = Mapping[str, tuple[float, float]]

_LEAST_TOKENS = 32
_LEAST_SHARE = 2e-4
"""Of a counter. llama.cpp prints six digits, so a smaller change could be over 5% off."""


def counters(exposition: bytes, **phases: tuple[str, str]) -> dict[str, tuple[float, float]]:
    """Each phase names its metric of tokens and its metric of seconds."""
    found = {phase: [metric(exposition, name) for name in names] for phase, names in phases.items()}
    return {
        phase: (tokens, seconds)
        for phase, (tokens, seconds) in found.items()
        if tokens is not None and seconds is not None
    }


class Traffic:
    def __init__(self) -> None:
        self._model, self._since = "", dict[str, tuple[float, float]]()

    def restart(self, model: str, counted: Counters) -> None:
        self._model, self._since = model, dict(counted)

    def rates(self, model: str, counted: Counters) -> dict[str, float]:
        """Tokens a second by phase. A change that is too small to time is left to add up."""
        if model != self._model:
            self.restart(model, counted)
        rates = {}
        for phase, (tokens, seconds) in counted.items():
            tokens_then, seconds_then = self._since.setdefault(phase, (tokens, seconds))
            more, longer = tokens - tokens_then, seconds - seconds_then
            enough = more >= max(_LEAST_TOKENS, _LEAST_SHARE * tokens) and longer >= _LEAST_SHARE * seconds
            if enough and (rate := per_second(more, longer)):
                rates[phase] = rate
            if enough or more < 0 or longer < 0:
                self._since[phase] = tokens, seconds
        return rates
