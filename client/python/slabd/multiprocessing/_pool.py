"""A stand-in for multiprocessing.Pool, on the workers of slabd.Executor."""
from __future__ import annotations

import itertools
import multiprocessing
import os
import queue
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import MaybeEncodingError  # type: ignore[attr-defined]
from typing import Any

from .._channel import DEFAULT_LIMIT_BYTES
from .._workers.items import Item, Outcome, Outcomes, result_of
from .._workers.manager import Manager, Options
from .._workers.task import Task

Callback = Callable[[Any], object] | None
# An imap reads only so far beyond the items that have finished, and two for each worker.
_READ_AHEAD = 256
_UNCHANGING = int, float


class _Item(Item):
    def cancel(self) -> None:
        self._outcomes.is_abandoned = True  # type: ignore[attr-defined]
        self.finish(False, ValueError("the Pool was terminated"))

    def abandon(self, error: BaseException) -> None:
        self.cancel()

    def error_for_unsent_result(self, error: BaseException, text: str) -> BaseException:
        unsent: BaseException = MaybeEncodingError(error, None)
        setattr(unsent, "value", text)
        return unsent


class _StreamedItem(_Item):
    """Its iterable may reuse the argument's memory, so that is read on only once this is copied."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.was_copied: queue.SimpleQueue[None] = queue.SimpleQueue()

    def note_copied(self) -> None:
        self.was_copied.put(None)

    def finish(self, is_result: bool, value: Any) -> None:
        self.note_copied()
        super().finish(is_result, value)


class AsyncResult(Outcomes):
    """Of one call, or with a `count` of a map, whose error is the first that came."""

    def __init__(self, pool: Pool, count: int | None, callback: Callback,
                 error_callback: Callback) -> None:
        self.is_cancelled = self.is_abandoned = False
        self._pool: Pool | None = pool  # A Pool that is dropped is terminated.
        self._callbacks, self._is_map = (error_callback, callback), count is not None
        self._left = 1 if count is None else count
        self._results: list[Any] = [None] * self._left
        self._outcome: Outcome = True, self._results
        self._is_ready = threading.Event()
        if not self._left:
            self._pool = None
            self._is_ready.set()

    def add(self, index: int, outcome: Outcome) -> None:
        if not self._is_map or (self._outcome[0] and not outcome[0]):
            self._outcome = outcome
        self._results[index] = outcome[1]
        self._left -= 1
        if self._left:
            return
        callback = None if self.is_abandoned else self._callbacks[self._outcome[0]]
        try:
            if callback:
                callback(self._outcome[1])
        except Exception as error:
            threading.excepthook(threading.ExceptHookArgs(
                (type(error), error, error.__traceback__, threading.current_thread())))
        self._is_ready.set()
        self._pool = None

    def ready(self) -> bool:
        return self._is_ready.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._outcome[0]

    def wait(self, timeout: float | None = None) -> None:
        self._is_ready.wait(timeout)

    def get(self, timeout: float | None = None) -> Any:
        if not self._is_ready.wait(timeout):
            raise multiprocessing.TimeoutError
        return result_of(self._outcome)

    __class_getitem__: Any = classmethod(types.GenericAlias)


class _Stream(Outcomes):
    """The outcomes of an imap. A thread reads its iterable, which may be slow or endless."""

    def __init__(self, is_ordered: bool, ahead: int) -> None:
        super().__init__()
        self._arrival_order = None if is_ordered else itertools.count()
        self._places = threading.Semaphore(ahead)

    def add(self, index: int, outcome: Outcome) -> None:
        super().add(next(self._arrival_order) if self._arrival_order else index, outcome)
        self._places.release()

    def feed(self, manager: Manager, function: Callable[..., Any], iterable: Iterable[Any]) -> None:
        count = 0
        try:
            for value in iterable:
                self._places.acquire()
                item = _StreamedItem(self, count, function, (value,))
                if not manager.submit((item,), by_feeder=True):
                    raise ValueError("the Pool was terminated")
                count += 1
                if type(value) not in _UNCHANGING:
                    item.was_copied.get()
        except Exception as error:
            self.add(count, (False, error))
            count += 1
        finally:
            super().add(count, (False, _END))
            manager.count_feeder(-1)


_END = StopIteration()


class IMapIterator:
    """It goes on after an item's exception."""

    def __init__(self, pool: Pool, stream: _Stream) -> None:
        self._pool: Pool | None = pool
        self._stream, self._taken, self._lock = stream, 0, threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        return self

    def next(self, timeout: float | None = None) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._lock:
            outcome = self._stream.take(self._taken, deadline) if self._pool else (False, _END)
            if not outcome:
                raise multiprocessing.TimeoutError
            self._taken += 1
            if outcome[1] is _END:
                self._pool = None
                raise StopIteration
        return result_of(outcome)

    __next__ = next


class Pool:
    """`retries`, `task_timeout` and `limit_bytes` are as for slabd.Executor.

    Items are batched by themselves, so a `chunksize` changes nothing.
    """

    def __init__(self, processes: int | None = None, initializer: Callable[..., object] | None = None,
                 initargs: Iterable[Any] = (), maxtasksperchild: int | None = None,
                 context: Any = None, *, retries: int = 0, task_timeout: float | None = None,
                 limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        self._processes = len(os.sched_getaffinity(0)) if processes is None else processes
        if self._processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None and (not isinstance(maxtasksperchild, int)
                                             or maxtasksperchild <= 0):
            raise ValueError("maxtasksperchild must be a positive int or None")
        self._manager = Manager(Options(
            "Pool", self._processes, context or multiprocessing.get_context(), initializer, initargs,
            maxtasksperchild, retries, task_timeout, limit_bytes))
        self._manager.start()
        weakref.finalize(self, self._manager.terminate).atexit = False

    def _submit(self, tasks: Sequence[Task]) -> None:
        if not self._manager.submit(tasks):
            raise ValueError("Pool not running")

    def apply(self, func: Callable[..., Any], args: Iterable[Any] = (), kwds: Any = None) -> Any:
        return self.apply_async(func, args, kwds).get()

    def apply_async(self, func: Callable[..., Any], args: Iterable[Any] = (), kwds: Any = None,
                    callback: Callback = None, error_callback: Callback = None) -> AsyncResult:
        result = AsyncResult(self, None, callback, error_callback)
        item = _Item(result, 0, func, args)
        item.call = func, args, kwds or {}
        self._submit((item,))
        return result

    def map(self, func: Callable[..., Any], iterable: Iterable[Any],
            chunksize: int | None = None) -> list[Any]:
        return self.starmap(func, zip(iterable))

    def map_async(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int | None = None,
                  callback: Callback = None, error_callback: Callback = None) -> AsyncResult:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(self, func: Callable[..., Any], iterable: Iterable[Iterable[Any]],
                chunksize: int | None = None) -> list[Any]:
        results: list[Any] = self.starmap_async(func, iterable).get()
        return results

    def starmap_async(self, func: Callable[..., Any], iterable: Iterable[Iterable[Any]],
                      chunksize: int | None = None, callback: Callback = None,
                      error_callback: Callback = None) -> AsyncResult:
        calls = list(iterable)
        result = AsyncResult(self, len(calls), callback, error_callback)
        self._submit([_Item(result, index, func, args) for index, args in enumerate(calls)])
        return result

    def _imap(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: int,
              is_ordered: bool) -> IMapIterator:
        if chunksize < 1:
            raise ValueError(f"Chunksize must be 1+, not {chunksize}")
        self._submit(())
        stream = _Stream(is_ordered, 2 * self._processes + _READ_AHEAD)
        self._manager.count_feeder(1)
        threading.Thread(target=stream.feed, args=(self._manager, func, iterable), daemon=True,
                         name="slabd imap").start()
        return IMapIterator(self, stream)

    def imap(self, func: Callable[..., Any], iterable: Iterable[Any],
             chunksize: int = 1) -> IMapIterator:
        return self._imap(func, iterable, chunksize, is_ordered=True)

    def imap_unordered(self, func: Callable[..., Any], iterable: Iterable[Any],
                       chunksize: int = 1) -> IMapIterator:
        return self._imap(func, iterable, chunksize, is_ordered=False)

    def close(self) -> None:
        self._manager.close()

    def terminate(self) -> None:
        self._manager.terminate()
        self._manager.join()

    def join(self) -> None:
        if not self._manager.is_closed:
            raise ValueError("Pool is still running")
        self._manager.join()

    def __enter__(self) -> Pool:
        self._submit(())
        return self

    def __exit__(self, *exception: object) -> None:
        self.terminate()

    def __reduce__(self) -> tuple[Any, ...]:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")
