"""A file descriptor that a child process can be given, under any start method."""
from __future__ import annotations

import os
from multiprocessing import context, reduction
from typing import Any


class Descriptor:
    """It is closed with its last reference."""

    def __init__(self, number: int) -> None:
        self.number = number
        os.set_inheritable(number, False)

    def __del__(self, close: Any = os.close) -> None:
        try:
            close(self.number)
        except OSError:
            pass  # A child may have closed all that it inherited.

    def __reduce__(self) -> tuple[Any, ...]:
        context.assert_spawning(self)
        return _inherited, (reduction.DupFd(self.number),)


def _inherited(passed: Any) -> Descriptor:
    return Descriptor(passed.detach())


_os: Any = os  # Older type stubs lack eventfd.


class Counter:
    """A count in the kernel. Its descriptor is readable while that is above zero."""

    def __init__(self, by_ones: bool = False) -> None:
        self.descriptor = Descriptor(_os.eventfd(0, _os.EFD_NONBLOCK | _os.EFD_SEMAPHORE * by_ones))

    def add(self) -> None:
        _os.eventfd_write(self.descriptor.number, 1)

    def take(self) -> None:
        """Takes all, or with `by_ones` one. At zero it raises BlockingIOError."""
        _os.eventfd_read(self.descriptor.number)
