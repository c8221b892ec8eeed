"""A ProcessPoolExecutor that passes arrays through shared memory, and outlives its workers."""
from __future__ import annotations

import concurrent.futures
import itertools
import multiprocessing
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

from ._channel import DEFAULT_LIMIT_BYTES
from ._workers.items import Item, Outcomes, result_of
from ._workers.manager import Manager, Options
from ._workers.stored import Store, Stored
from ._workers.task import Task

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Call(Task):
    has_future = True

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(function, args, kwargs)
        self.future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def start(self) -> bool:
        return self.future.set_running_or_notify_cancel()

    def cancel(self) -> None:
        self.future.cancel()
        self.future.set_running_or_notify_cancel()

    def finish(self, is_result: bool, value: Any) -> None:
        (self.future.set_result if is_result else self.future.set_exception)(value)


def _submit(manager: Manager, task: Task) -> None:
    if not manager.submit((task,)):
        raise RuntimeError("cannot schedule new futures after shutdown")


class Executor(concurrent.futures.Executor):
    """If a worker dies, only its own task fails, with WorkerDied, after `retries` more tries.

    A call that takes more than `task_timeout` seconds fails with TaskTimeout. `limit_bytes` bounds
    one task's arguments, and one result.
    """

    __module__ = "slabd"

    def __init__(self, max_workers: int | None = None, mp_context: Any = None,
                 initializer: Callable[..., object] | None = None, initargs: Iterable[Any] = (), *,
                 max_tasks_per_child: int | None = None, retries: int = 0,
                 task_timeout: float | None = None, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        self._max_workers = len(os.sched_getaffinity(0)) if max_workers is None else max_workers
        if self._max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if max_tasks_per_child is not None and not isinstance(max_tasks_per_child, int):
            raise TypeError("max_tasks_per_child must be an integer")
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be >= 1")
        context = mp_context or multiprocessing.get_context("spawn" if max_tasks_per_child else None)
        self._manager = Manager(Options("Executor", self._max_workers, context, initializer, initargs,
                                        max_tasks_per_child, retries, task_timeout, limit_bytes))
        self._store = Store(limit_bytes, self._max_workers)
        weakref.finalize(self, self._manager.close).atexit = False

    def submit(self, fn: Callable[Arguments, Result], /, *args: Arguments.args,
               **kwargs: Arguments.kwargs) -> concurrent.futures.Future[Result]:
        call = _Call(fn, args, kwargs)
        _submit(self._manager, call)
        return call.future

    def put(self, value: Any) -> Stored:
        """Stores the value as it is now, until the result and the tasks that were given it are gone."""
        return self._store.put(value)

    def map(self, fn: Callable[..., Result], *iterables: Iterable[Any], timeout: float | None = None,
            chunksize: int = 1, buffersize: int | None = None) -> Iterator[Result]:
        """Items are batched by themselves, so `chunksize` changes nothing."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        outcomes = Outcomes()
        items = (Item(outcomes, index, fn, args) for index, args in enumerate(zip(*iterables)))
        count = 0
        # One by one, so that the first items run while a slow iterable makes the rest.
        for item in itertools.islice(items, buffersize):
            _submit(self._manager, item)
            count += 1
        return _results(self._manager, outcomes, count, items, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._manager.close(cancel_futures)
        self._store.close()
        if wait:
            self._manager.join()

    def terminate_workers(self) -> None:
        """Cancels what waits, and ends the workers now. Their tasks fail with BrokenProcessPool."""
        self._manager.terminate()
        self.shutdown()

    kill_workers = terminate_workers

    def __exit__(self, kind: Any, *exception: Any) -> None:
        if kind and issubclass(kind, KeyboardInterrupt):
            self._manager.terminate()
        self.shutdown()


def _results(manager: Manager, outcomes: Outcomes, count: int, rest: Iterator[Item],
             deadline: float | None) -> Iterator[Any]:
    """A result is kept in a list, so that this frame has no name for it while the caller does."""
    taken = 0
    try:
        while taken < count:
            if item := next(rest, None):
                _submit(manager, item)
                count += 1
            outcome: list[Any] = [outcomes.take(taken, deadline)]
            if not outcome[0]:
                raise TimeoutError
            taken += 1
            yield result_of(outcome.pop())
    finally:
        if taken < count:
            outcomes.is_cancelled = True
            manager.note_cancellations()
