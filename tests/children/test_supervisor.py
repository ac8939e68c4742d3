import asyncio
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from latmond.children.supervisor import Child, ChildError
from latmond.core.backoff import Backoff
from tests.support.engine import FakeTime


@pytest.fixture
def supervised():
    """Runs a scenario with a real child."""

    def run(scenario, **options):
        async def main():
            clock = FakeTime()
            child = Child(
                "misbehaving",
                env={"PYTHONPATH": str(Path(__file__).parents[1] / "support")},
                clock=clock,
                **options,
            )
            try:
                await scenario(child, clock)
            finally:
                await child.stop()

        asyncio.run(main())

    return run


async def failure(child, request, timeout=30):
    with pytest.raises(ChildError) as caught:
        await child.call(request, timeout)
    return caught.value.kind, str(caught.value)


def test_one_child_answers_however_much_it_prints(supervised):
    async def scenario(child, _):
        first = await child.call({"say": '{"pid": 0}\n' * 100_000}, 30)
        second = await child.call({"echo": "é\n" * 100_000}, 30)
        assert first["pid"] == second["pid"] == child.pid
        assert second["echo"] == "é\n" * 100_000
        assert not {"asyncio", "psutil", "numpy"} & set(second["modules"])

    supervised(scenario)


def test_a_crash_is_explained_and_the_restart_waits(supervised):
    async def scenario(child, clock):
        explained = "the worker exited with 3: out of \ufffd[31mmemory"
        assert await failure(child, {"say": "noise\nout of \x1b[31mmemory", "exit": 3}) == (
            "crashed",
            explained,
        )
        assert await failure(child, {}) == ("waiting", explained)
        clock.now += 1
        assert (await child.call({"echo": 1}, 30))["echo"] == 1
        assert child.starts == 2

    supervised(scenario)


def test_a_hung_child_is_killed(supervised):
    async def scenario(child, _):
        pid = (await child.call({}, 30))["pid"]
        assert await failure(child, {"sleep": 100}, 0.05) == (
            "timeout",
            "the worker gave no answer within 50 ms",
        )
        assert not psutil.pid_exists(pid)

    supervised(scenario)


def test_no_second_child_starts_while_the_first_cannot_be_killed(supervised, monkeypatch):
    async def scenario(child, clock):
        await child.call({}, 30)
        monkeypatch.setattr(subprocess.Popen, "kill", lambda _: None)
        monkeypatch.setattr(subprocess.Popen, "poll", lambda _: None)
        await failure(child, {"sleep": 100}, 0.05)
        clock.now += 1000
        assert "cannot be killed" in (await failure(child, {}))[1]
        assert child.starts == 1
        monkeypatch.undo()
        await child.stop()
        await child.call({}, 30)
        assert child.starts == 2

    supervised(scenario)


def test_a_cancelled_calls_reply_is_not_taken_for_the_next(supervised):
    async def scenario(child, _):
        await child.call({}, 30)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(child.call({"sleep": 0.2, "echo": "old"}, 30), 0.02)
        await child.stop()
        assert (await child.call({"echo": "new"}, 30))["echo"] == "new"

    supervised(scenario)


def test_a_missing_python_is_named(supervised):
    async def scenario(child, _):
        assert await failure(child, {}) == (
            "unavailable",
            "cannot start /no/python: No such file or directory",
        )

    supervised(scenario, python="/no/python")


def test_restarts_leak_no_descriptors(supervised):
    async def scenario(child, clock):
        before = len(os.listdir("/dev/fd"))
        for _ in range(3):
            await failure(child, {"exit": 1})
            clock.now += 100
        assert len(os.listdir("/dev/fd")) == before

    supervised(scenario)


def test_backoff_doubles_to_a_limit_and_forgets_only_after_a_good_spell():
    backoff, now, waits = Backoff(first=1, limit=8), 0, []
    for good_for in (0, 0, 0, 0, 59, 60, 0):
        backoff.failed(now)
        waits.append(next(wait for wait in range(100) if backoff.ready(now + wait)))
        now += waits[-1] + good_for
        backoff.succeeded(now)
    assert waits == [1, 2, 4, 8, 8, 8, 1]
