"""A deadline for reads that a broken driver can hang."""

import queue
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, call: Callable[[], T]) -> T:
    """Raises TimeoutError, and leaves the call behind on a thread that will not hold up the exit."""
    outcomes: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((call(),))
        except Exception as error:  # noqa: BLE001 - raised again below
            outcomes.put(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome = outcomes.get(timeout=seconds)
    except queue.Empty:
        raise TimeoutError(f"no answer within {seconds:g} s") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
