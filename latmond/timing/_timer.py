"""The context manager and decorator."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from functools import wraps
from sys import _getframe
from time import perf_counter
from types import FrameType
from typing import Any, TypeVar, cast

from latmond.timing._records import NAME_LENGTH, add, records

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]


class timed:  # noqa: N801 - it is used as a function, as contextlib's classes are
    """Time a `with` block, or each call of a decorated function, under this name."""

    __slots__ = ("_name", "_open")

    def __init__(self, name: str) -> None:
        if type(name) is not str or name not in records:
            name = _checked(name)
        self._name = name
        # A block starts and ends in one frame, whichever thread, task or generator runs it.
        # So each frame has its own start, linked to the one that it nests in.
        self._open: dict[FrameType, tuple[Any, float]] = {}

    def __enter__(self) -> None:
        frame = _getframe(1)
        self._open[frame] = self._open.get(frame), perf_counter()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        ended = perf_counter()
        frame = _getframe(1)
        if frame not in self._open:
            frame = self._entered_for(frame)
        outer, began = self._open.pop(frame)
        if outer:
            self._open[frame] = outer
        add(self._name, ended - began)

    def __call__(self, function: F) -> F:
        return cast(F, _wrap(function, self._name))

    def _entered_for(self, leaving: FrameType) -> FrameType:
        """ExitStack and its like enter from one frame and leave from another, under a common caller."""
        if not (entered := list(self._open.copy())):
            raise RuntimeError(f"timed({self._name!r}) was left without being entered")
        if len(entered) > 1:
            latest_under = {caller: frame for frame in entered for caller in _callers(frame)}
            for caller in _callers(leaving):
                if caller in latest_under:
                    return latest_under[caller]
        return entered[-1]


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _checked(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f'timed takes a name, as in timed("step"), not a {type(name).__name__}')
    if not (0 < len(name) <= NAME_LENGTH and name.isprintable()):
        raise ValueError(f"a timer's name must be 1 to {NAME_LENGTH} printable characters, not {name[:40]!r}")
    return str.__str__(name)  # An enum's member counts as its value.


def _wrap(function: Function, name: str) -> Any:
    """A timed function of the same kind as the original, since frameworks choose how to call it by kind."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_wrap(function.__func__, name))
    if isinstance(function, type):  # A wrapper is no class, so isinstance and subclasses would break.
        raise TypeError(
            f"timed({name!r}) decorates a function, and {function.__name__} is a class; "
            "put it on a method, such as __init__ or __call__"
        )
    if not callable(function):
        raise TypeError(f"timed({name!r}) decorates a function, not a {type(function).__name__}")
    # An object's attributes stay its own: a copy would go stale.
    copy = wraps(function) if inspect.isroutine(function) else wraps(function, updated=())
    for is_kind, wrapper in (
        (inspect.iscoroutinefunction, _coroutine),
        (inspect.isgeneratorfunction, _generator),
        (inspect.isasyncgenfunction, _async_generator),
    ):
        if is_kind(function) or is_kind(type(function).__call__):
            return copy(wrapper(function, name))
    return copy(_plain(function, name))


def _plain(function: Function, name: str) -> Function:
    def timed_call(*args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            add(name, perf_counter() - began)

    return timed_call


def _coroutine(function: Function, name: str) -> Function:
    async def timed_call(*args: Any, **kwargs: Any) -> Any:
        began = perf_counter()
        try:
            return await function(*args, **kwargs)
        finally:
            add(name, perf_counter() - began)

    return timed_call


def _generator(function: Function, name: str) -> Function:
    def timed_call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, value, seconds = inner.send, None, 0.0
        try:
            while True:
                began = perf_counter()
                try:
                    item = [resume(value)]  # Popped as it is yielded, so that the consumer can free it.
                except StopIteration as stop:
                    return stop.value
                finally:
                    seconds += perf_counter() - began
                try:
                    resume, value = inner.send, (yield item.pop())
                except BaseException as error:  # noqa: BLE001 - passed on, as is the GeneratorExit of close()
                    resume, value = inner.throw, error
        finally:
            value = None  # An exception here would refer to this frame, and keep it alive.
            add(name, seconds)

    return timed_call


def _async_generator(function: Function, name: str) -> Function:
    async def timed_call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step, seconds = _first_step(inner), 0.0
        try:
            while True:
                began = perf_counter()
                try:
                    item = [await step]
                except StopAsyncIteration:
                    return
                finally:
                    seconds += perf_counter() - began
                try:
                    step = inner.asend((yield item.pop()))
                except BaseException as error:  # noqa: BLE001 - as above
                    step = inner.athrow(error)
        finally:
            del step
            add(name, seconds)

    return timed_call


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hidden from the event loop, which as it ends would close it and its wrapper at once, and fail."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
