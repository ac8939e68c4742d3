"""Which script or module an interpreter's command line runs.

Options are listed, not guessed. After one that is not listed the next word could be its value, code or a
secret, so the search ends there.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple


class _Grammar(NamedTuple):
    """Each is a pattern for a whole word."""

    program: bytes
    alone: bytes
    """Options that are complete in one word."""
    valued: bytes
    """Options whose value is the next word."""
    module: bytes = rb"(?!)"
    """The option that names a module: in its one group, or else in the next word."""


_PYTHON = rb"-[bBdEiIOPqRsSuvx]"
_SHELL = rb"[-+][abefhiklmnprtuvxBCEHPT]"
_GRAMMARS = (
    _Grammar(
        rb"(?:[Pp]ython|pypy)[\d.]*[dmtw]?",
        rb"%b+|%b*[WX].+" % (_PYTHON, _PYTHON),
        rb"%b*[WX]|--check-hash-based-pycs" % _PYTHON,
        rb"%b*m(.*)" % _PYTHON,
    ),
    _Grammar(
        rb"(?:a|ba|da|k|mk|z)?sh",
        rb"%b+|--(?:login|noprofile|norc|posix)" % _SHELL,
        rb"%b*[oO]|--(?:init-file|rcfile)" % _SHELL,
    ),
    _Grammar(rb"fish|t?csh", rb"-[il]+|--login", rb"(?!)"),
    _Grammar(
        rb"node(?:js)?",
        rb"--(?!eval=|print=|run=)[\w-]+=.*|--no-[\w-]+"
        rb"|--(?:enable-source-maps|expose[-_]gc|inspect|inspect-brk|trace-warnings|watch)",
        rb"-[rC]|--(?:conditions|env-file|import|loader|require)",
    ),
    _Grammar(rb"ruby[\d.]*", rb"-[adlnpsSvw]+|-W.*|-[CEIr].+|--(?:y?jit|(?:dis|en)able[-=].+)", rb"-[CEIr]"),
    _Grammar(rb"perl[\d.]*", rb"-[alnpsStTwW]+|-[IMm].+", rb"-I"),
    _Grammar(
        rb"java",
        rb"-(?:jar|server|client|[DX].+|(?:[de]s?a|verbose|javaagent|agentlib|agentpath)(?::.*)?)"
        rb"|--enable-preview|--(?!module=)[\w-]+=.*",
        rb"-(?:cp|classpath|p)|--(?:class-path|module-path|add-(?:exports|modules|opens|reads))",
        rb"(?:-m$|--module$|--module=)(.*)",
    ),
)
_PROGRAM = re.compile(b"|".join(b"(%b)" % grammar.program for grammar in _GRAMMARS))


def base_name(path: bytes) -> bytes:
    return path.rstrip(b"/").rpartition(b"/")[2]


def is_interpreter(name: bytes) -> bool:
    return _PROGRAM.fullmatch(name) is not None


def parse_script(arguments: Sequence[bytes]) -> bytes | None:
    """The script's base name, or the module. None if there is neither, or this is no interpreter."""
    words = iter(arguments)
    program = _PROGRAM.fullmatch(base_name(next(words, b"")))
    if not program or not program.lastindex:
        return None
    grammar = _GRAMMARS[program.lastindex - 1]
    for word in words:
        if word == b"--":
            return _script(next(words, b""))
        if not word.startswith((b"-", b"+", b"@")):
            return _script(word)
        if module := re.fullmatch(grammar.module, word):
            return module[1] or next(words, None)
        if re.fullmatch(grammar.valued, word):
            next(words, None)
        elif not re.fullmatch(grammar.alone, word):
            break
    return None


def _script(path: bytes) -> bytes | None:
    name = base_name(path)
    piped = path == b"-" or path.startswith((b"/dev/fd/", b"/dev/stdin", b"/proc/self/fd/"))
    return None if piped or not name.strip(b".") else name
