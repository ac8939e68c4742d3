"""Keeps the URLs of receivers, which hold tokens, from child processes and from `ps`."""

import os
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence

_VARIABLES = {"--notify.url": "LATMOND_NOTIFY_URL", "--notify.heartbeat-url": "LATMOND_NOTIFY_HEARTBEAT_URL"}
_withdrawn: dict[str, str] = {}

ENVIRONMENT: Mapping[str, str] = ChainMap(os.environ, _withdrawn)
"""With the variables that `withdraw_variables` took out."""


def withdraw_variables() -> None:
    for name in list(os.environ):
        if name.replace("__", "_") in _VARIABLES.values():
            _withdrawn[name] = os.environ.pop(name)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments without the secret flags, and the variables that say the same as those."""
    kept: list[str] = []
    variables: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        flag, joined, value = word.partition("=")
        if name := _VARIABLES.get(flag):
            earlier = variables.get(name, "") if flag == "--notify.url" else ""
            variables[name] = f"{earlier} {value if joined else next(words, '')}"
        else:
            kept.append(word)
    return kept, variables


def restart_without_secret_arguments(check: Callable[[], object]) -> None:
    """Every user can read a process's arguments, but only its own user its environment. The PID stays."""
    arguments, variables = split_arguments(sys.orig_argv[1:])
    if variables:
        check()  # While an error can still name the flag that was typed.
        others = {key: value for key, value in ENVIRONMENT.items() if key.replace("__", "_") not in variables}
        os.execve(sys.executable, [sys.executable, *arguments], others | variables)
