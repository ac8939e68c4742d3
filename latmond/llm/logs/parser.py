"""Reads any of the known logs, and tells which it was given."""

from collections.abc import Callable

from latmond.llm.logs.lines import Rules
from latmond.llm.logs.llama_cpp import LlamaCpp
from latmond.llm.logs.ollama import Ollama
from latmond.llm.logs.others import FASTFLOWLM, Omlx, SgLang
from latmond.model.requests import Record, Request


class LogParser:
    def __init__(self, name_of: Callable[[str], str] | None = None) -> None:
        """`name_of` gives the owner's name for the path of one of Ollama's files, or nothing."""
        self.format = ""
        """The name of the server whose lines were seen. Empty until then."""
        self._llama = LlamaCpp()
        self._ollama = Ollama(self._llama, name_of)
        self._timed = False
        formats = {
            "llama-server": self._llama.rules(),
            "Ollama": self._ollama.rules(),
            "FastFlowLM": FASTFLOWLM,
            "oMLX": Omlx().rules(),
            "SGLang": SgLang().rules(),
        }
        self._names = {handler: name for name, rules in formats.items() for *_, handler in rules}
        self._rules = Rules(rule for rules in formats.values() for rule in rules)

    @property
    def has_speeds(self) -> bool:
        """Ollama's log has them only from 0.30."""
        return self._timed or self._ollama.has_speeds or self.format not in ("", "Ollama")

    @property
    def stopped_cleanly(self) -> bool:
        return self._llama.stopped_cleanly

    @property
    def uptime(self) -> float:
        """The only clock of a llama-server log without dates: the seconds that it ran, over all starts."""
        return self._llama.uptime

    def feed(self, line: str, at: float | None = None) -> list[Record]:
        """`at` is the Unix time at which the line was read, if it was just written."""
        if not (matched := self._rules.match(line, at)):
            return []
        handler, parsed = matched
        name, found = self._names[handler], handler(parsed) or ()
        records = list(self._ollama.hold(found) if name == "llama-server" else found)
        if self._llama.embedded:
            self.format = "Ollama"
        elif name != "Ollama":
            self.format = name
        self._timed = self._timed or any(isinstance(r, Request) and r.decode_seconds for r in records)
        return records

    def flush(self) -> list[Record]:
        """At the end of a saved log: a request whose last lines never came."""
        return [*self._ollama.hold(self._llama.flush()), *self._ollama.flush()]
