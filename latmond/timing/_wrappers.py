"""A timed function of the same kind as the original, since frameworks choose how to call it by its kind."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from functools import wraps
from time import perf_counter
from typing import Any

from latmond.timing._records import add

Function = Callable[..., Any]


def wrap(function: Function, name: str) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, name))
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
