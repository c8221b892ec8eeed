"""A call as the manager sees it, and the ways in which it can fail."""
from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Any

from .._native import Object


class WorkerDied(RuntimeError):
    """A task's worker ended. As for a Process, `exitcode` is its status, or minus its signal."""

    __module__ = "slabd"

    def __init__(self, message: str = "", exitcode: int | None = None) -> None:
        super().__init__(message)
        self.exitcode = exitcode


class TaskTimeout(WorkerDied):
    """A task ran for longer than task_timeout, and its worker was killed."""

    __module__ = "slabd"


def describe_end(exitcode: int) -> str:
    if exitcode >= 0:
        return f"exited with status {exitcode}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-exitcode, f'signal {-exitcode}')}"


class Task:
    """The manager's thread calls its methods."""

    # If not, many may wait in shared memory at once, which saves wake-ups.
    has_future = False
    is_cancelled = False
    has_started = False

    # The manager's own.
    deaths = 0
    size = 0
    references: object = None
    returned: Object | None = None  # its message, once that has come back from a dead worker

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.call: Any = function, args, kwargs

    def start(self) -> bool:
        """Returns false if it has been cancelled."""
        return not self.is_cancelled

    def note_copied(self) -> None:
        """Its arguments are in shared memory, so the caller's may change."""

    def cancel(self) -> None:
        """It will never run."""
        raise NotImplementedError

    def finish(self, is_result: bool, value: Any) -> None:
        raise NotImplementedError

    def abandon(self, error: BaseException) -> None:
        """The pool was terminated after its start."""
        self.finish(False, error)

    def error_for_unsent_result(self, error: BaseException, text: str) -> BaseException:
        return error
