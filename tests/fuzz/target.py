"""What the fuzzer needs to know of a parser."""

from collections.abc import Callable
from typing import NamedTuple

from latmond.core.errors import InputError


class Target(NamedTuple):
    parse: Callable[..., object]
    seeds: list
    """Bytes, or for input in many parts a pair: which part, and its bytes."""
    errors: tuple[type[Exception], ...] = ()
    cost: float = 1
    """It gets this many times fewer cases."""


def of_text(parse, *valid, error=ValueError):
    return lambda _: Target(lambda data: parse(text_of(data)), list(valid), (error,))


def of_file(path, parse, valid, cost=2):
    def through_the_file(data):
        path.write_bytes(data)
        parse(path)

    return Target(through_the_file, valid, (InputError,), cost)


def text_of(data):
    """As Python decodes a header, a command line or a variable."""
    return data.decode(errors="surrogateescape")


def named(*makers):
    return {each.__name__: each for each in makers}
