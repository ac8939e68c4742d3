import asyncio
import inspect
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from enum import Enum

import pytest

from latmond import timed, timing
from latmond.timing._records import records


def seen(name="a"):
    return list(records[name].read()[1])


def test_one_timer_nests_and_is_entered_again(clock):
    timer = timed("a")
    for _ in range(2):
        with timer:
            clock.now += 1
            with timer, timed("b"):
                clock.now += 2
            clock.now += 4
    assert (seen(), seen("b")) == ([2, 7, 2, 7], [2, 2])


def test_interleaved_generators_share_a_timer(clock):
    timer = timed("a")

    def block():
        with timer:
            yield

    first, second = block(), block()
    for seconds, each in ((1, first), (2, second), (4, first), (8, second)):
        next(each, None)
        clock.now += seconds
    assert seen() == [3, 6]


@contextmanager
def stacked(timer):
    with ExitStack() as stack:
        stack.enter_context(timer)
        yield


@pytest.mark.parametrize("how", ["with", "stack", "decorator"])
def test_interleaved_tasks_share_a_timer(clock, how):
    timer = timed("a")

    async def block(event):
        with timer if how == "with" else stacked(timer):
            await event.wait()

    async def main():
        work = timer(asyncio.Event.wait) if how == "decorator" else block
        events, tasks = [asyncio.Event() for _ in range(3)], []
        for event in events:
            tasks.append(asyncio.create_task(work(event)))
            await asyncio.sleep(0)
            clock.now += 1
        for index in (1, 0):
            events[index].set()
            await tasks[index]
            clock.now += 10
        tasks[2].cancel()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert seen() == [2, 13, 21]


@pytest.mark.parametrize("use", [lambda timer: timer, stacked], ids=["with", "stack"])
def test_threads_share_a_timer_and_lose_no_call(clock, use):
    timer, together, interval = timed("a"), threading.Barrier(4), sys.getswitchinterval()

    def work(index):
        clock.now = 1e6 * index
        for call in range(3000):
            with use(timer):
                clock.now += 1
                if call % 500 == 0:
                    together.wait(20)
                    timing.statistics("a")

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    found = timing.statistics("a")
    assert (found.count, found.min_seconds, found.max_seconds) == (12_000, 1, 1)


def test_a_function_keeps_its_face_and_its_errors(clock):
    @timed("a")
    def countdown(n, *, name=None):
        """Words."""
        clock.now += 1
        return countdown(n - 1) if n else name or 1 / 0

    assert countdown(0, name="x") == "x"
    with pytest.raises(ZeroDivisionError), timed("b"):
        countdown(2)
    assert (seen(), seen("b")) == ([1, 1, 2, 3], [3])
    assert (countdown.__name__, countdown.__doc__) == ("countdown", "Words.")
    assert str(inspect.signature(countdown)) == "(n, *, name=None)"


def test_methods_and_callable_objects(clock):
    class Model:
        @timed("a")
        @staticmethod
        def static(x):
            return x

        @timed("a")
        @classmethod
        def kind(cls):
            return cls

        async def __call__(self):
            clock.now += 3

    assert (Model().static(1), Model().kind()) == (1, Model)
    asyncio.run(timed("a")(Model())())
    assert seen() == [0, 0, 3]


def test_a_generator_is_charged_its_own_time_and_keeps_its_protocol(clock):
    @timed("a")
    def tokens():
        try:
            clock.now += 1
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            clock.now += 2
        return "done"

    assert inspect.isgeneratorfunction(tokens)
    stream = tokens()
    assert next(stream) == "first"
    clock.now += 100
    assert (stream.send("sent"), stream.throw(KeyError())) == ("sent", "caught")
    with pytest.raises(StopIteration, match="done"):
        next(stream)
    for _ in tokens():
        break
    assert seen() == [3, 3]


def test_a_generators_item_is_not_held():
    stream = timed("a")(lambda: (yield {1}))()
    item = weakref.ref(next(stream))
    assert item() is None


def test_so_is_an_async_generator_even_if_it_outlives_its_loop(clock, caplog):
    @timed("a")
    async def tokens():
        try:
            clock.now += 1
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            clock.now += 2

    stream, abandoned = tokens(), tokens()

    async def main():
        assert await anext(stream) == await anext(abandoned) == "first"
        clock.now += 100
        assert (await stream.asend("sent"), await stream.athrow(KeyError())) == ("sent", "caught")
        assert [item async for item in stream] == []
        with pytest.raises(ZeroDivisionError):
            async with asynccontextmanager(tokens)():
                raise ZeroDivisionError

    asyncio.run(main())
    assert inspect.isasyncgenfunction(tokens)
    assert (seen(), caplog.text) == ([3, 3, 3], "")


@pytest.mark.parametrize("name", ["", "a\nb", "\udc80", "x" * 201])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="1 to 200 printable characters"):
        timed(name)


@pytest.mark.parametrize("name", [print, None, ["a"]])
def test_a_name_is_needed(name):
    with pytest.raises(TypeError, match="takes a name"):
        timed(name)


def test_an_enum_names_a_timer_by_its_value(clock):
    clock.spend(Enum("Step", {"A": "a"}, type=str).A, 1)
    assert list(map(str, timing.names())) == ["a"]


def test_a_class_is_refused_since_it_would_stop_being_one():
    with pytest.raises(TypeError, match="Model is a class; put it on a method"):

        @timed("a")
        class Model:
            pass
