"""The standard multiprocessing module, with queues and a Pool that use shared memory."""
from __future__ import annotations

import multiprocessing
from typing import Any

from .._channel import DEFAULT_LIMIT_BYTES
from .._pickling import Stacked
from ._pool import Pool
from ._queue import JoinableQueue, Queue

__all__ = ["JoinableQueue", "Pool", "Queue", "Stacked", "get_context"]


class _Context(multiprocessing.context.BaseContext):
    def __init__(self, standard: Any, limit_bytes: int) -> None:
        self._name, self.Process = standard.get_start_method(), standard.Process
        self._limit_bytes = limit_bytes

    def get_context(self, method: str | None = None) -> Any:
        return get_context(method or self._name, limit_bytes=self._limit_bytes)

    def Queue(self, maxsize: int = 0) -> Any:
        return Queue(maxsize, self._limit_bytes)

    def JoinableQueue(self, maxsize: int = 0) -> Any:
        return JoinableQueue(maxsize, self._limit_bytes)

    def Pool(self, *arguments: Any, **options: Any) -> Any:
        options = {"context": self, "limit_bytes": self._limit_bytes, **options}
        return Pool(*arguments, **options)


def get_context(method: str | None = None, *,
                limit_bytes: int = DEFAULT_LIMIT_BYTES) -> multiprocessing.context.BaseContext:
    """A context whose queues and Pool are this module's, for a DataLoader and the like."""
    return _Context(multiprocessing.get_context(method), limit_bytes)


def __getattr__(name: str) -> Any:
    return getattr(multiprocessing, name)
