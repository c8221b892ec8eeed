"""Waits that answer Ctrl-C, and waits for asyncio, which is imported only by those who use it."""
from __future__ import annotations

import errno
import math
import os
import time
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

from ._native import fail

if TYPE_CHECKING:
    import asyncio

Result = TypeVar("Result")
# Ctrl-C may be delivered to another thread, so a wait returns to Python this often.
SLICE_SECONDS = 0.5
TRY_AGAIN = -errno.EAGAIN, -errno.EINTR, -errno.ETIMEDOUT


def milliseconds(seconds: float) -> int:
    if not seconds >= 0:
        raise ValueError(f"a timeout cannot be {seconds}")
    return math.ceil(seconds * 1000)


def checked(outcome: Result | int) -> Result:
    """Raises the negative errno of a native call. A send's success is 0, and comes back as it is."""
    if isinstance(outcome, int) and outcome < 0:
        fail(outcome)
    return outcome  # type: ignore[return-value]


def in_slices(wait: Callable[[int], Result | int], timeout: float | None) -> Result:
    """Calls `wait`, with a number of milliseconds, until it succeeds or `timeout` has passed."""
    left = math.inf if timeout is None else timeout
    deadline = time.monotonic() + left
    while True:
        outcome = wait(milliseconds(min(left, SLICE_SECONDS)))
        left = max(deadline - time.monotonic(), 0)
        if outcome != -errno.EINTR and (outcome != -errno.ETIMEDOUT or not left):
            return checked(outcome)
        left = max(left, 0.001)


async def when_ready(attempt: Callable[[], Result | int], fileno: Callable[[], int]) -> Result:
    """It never pauses between a success and returning, so a cancellation loses nothing."""
    import asyncio

    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    while (outcome := attempt()) == -errno.EAGAIN:
        # A loop has one reader for each number, and tasks that want different sizes share the file.
        descriptor = os.dup(fileno())
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
        ready.clear()
    return checked(outcome)


class Turns:
    """Lets one task of a loop at a time wait for the same thing, in the order that they came."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = (
            weakref.WeakValueDictionary())

    def take(self, thing: Hashable) -> asyncio.Lock:
        import asyncio

        return self._locks.setdefault((asyncio.get_running_loop(), thing), asyncio.Lock())
