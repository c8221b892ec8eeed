"""Hands tasks to the workers, collects their answers, and deals with their deaths.

One thread does all of that. So a caller never waits for memory, and no signal handler can
interrupt it half-way.
"""
from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import math
import numbers
import operator
import os
import pickle
import select
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import util
from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]
from typing import Any

from .._channel import Channel
from .._descriptor import Counter
from .._native import Object, fail
from .._parts import Parts
from .._pickling import to_parts
from .._waiting import TRY_AGAIN
from . import worker
from .crew import Crew
from .task import Task, TaskTimeout, WorkerDied, describe_end

WORKERS_MAX = 1000
# There must be room for the report that a result was too large.
_LIMIT_BYTES_MIN = 64 << 10
# Tasks with no future to cancel may wait in shared memory up to these, beyond two for each worker.
_AHEAD_TASKS, _AHEAD_BYTES = 256, 2 << 20
# Memory that a worker frees wakes nobody here, so a task that had no room is tried this often.
_NO_ROOM_PAUSE_MS = 5
_PAUSE_MS = 500
_TIMEOUT_MAX_SECONDS = 1e9
# Above that of the standard pools and queues, which a task's callback may still use.
_EXIT_PRIORITY = 20


@dataclasses.dataclass
class Options:
    user: str  # the name of the class
    workers: int
    context: Any
    initializer: Callable[..., object] | None
    initargs: Any
    tasks_per_worker: int | None
    retries: int
    task_timeout: float | None
    limit_bytes: int

    def __post_init__(self) -> None:
        if operator.index(self.limit_bytes) < _LIMIT_BYTES_MIN:
            raise ValueError(f"limit_bytes must be {_LIMIT_BYTES_MIN} or more, not {self.limit_bytes}")
        if self.workers > WORKERS_MAX:
            raise ValueError(f"there can be {WORKERS_MAX} workers at most, not {self.workers}")
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError("initializer must be a callable")
        if not isinstance(self.retries, numbers.Integral) or self.retries < 0:
            raise ValueError(f"retries must be a whole number, 0 or more, not {self.retries!r}")
        timeout = self.task_timeout
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise ValueError(f"task_timeout must be None or seconds above 0, not {timeout!r}")


class Manager:
    def __init__(self, options: Options) -> None:
        self._options, self._pid = options, os.getpid()
        self._lock = threading.RLock()  # A finalizer may close the pool from within any call.
        self._wake_up = Counter()
        self._thread: threading.Thread | None = None
        self._pending: collections.deque[Task] = collections.deque()
        self._feeders = self._workers = self._submitted = self._finished = 0
        self.is_closed = self.is_terminated = False
        self._has_cancellations = self._cancels_all = False
        self._breakage: BaseException | None = None

    def start(self) -> None:
        with self._lock:
            if not self._thread:
                run = _Run(self)
                self._crew = run._crew
                self._main_path = getattr(sys.modules["__main__"], "__file__", None)
                self._thread = threading.Thread(target=run.serve, daemon=True,
                                                name=f"slabd {self._options.user}")
                self._at_exit = util.Finalize(None, self._finish_at_exit, exitpriority=_EXIT_PRIORITY)
                _started.add(self)
                self._thread.start()
                # Elsewhere a start is slow, so an Executor's workers are started as they are needed.
                if self._options.user == "Pool" or self._options.context.get_start_method() == "fork":
                    self._have_workers(self._options.workers)

    def _have_workers(self, count: int) -> None:
        """Starts the first ones. The manager's thread replaces them."""
        if self._workers >= min(count, self._options.workers):
            return
        with contextlib.suppress(OSError):  # That thread reports a crew that has failed.
            while self._workers < min(count, self._options.workers):
                self._crew.start_worker(self._workers)
                self._workers += 1
            self._crew.wait_for_starts()

    def submit(self, tasks: Sequence[Task], by_feeder: bool = False) -> bool:
        """Returns false if the pool has been closed."""
        if self._pid != os.getpid():
            raise RuntimeError(f"the {self._options.user} belongs to the parent process")
        with self._lock:
            if self._breakage:
                raise self._broken()
            if self.is_terminated or (self.is_closed and not by_feeder):
                return False
            self.start()
            was_idle = not self._pending
            self._pending.extend(tasks)
            if was_idle:
                self._wake_up.add()
            self._submitted += len(tasks)
            self._have_workers(self._submitted - self._finished)
        return True

    def count_feeder(self, change: int) -> None:
        """The pool does not end while a thread may still submit to it."""
        with self._lock:
            self._feeders += change
        self._wake_up.add()

    def note_cancellations(self) -> None:
        self._has_cancellations = True
        self._wake_up.add()

    def close(self, cancel: bool = False) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            self.is_closed = True
            self._cancels_all |= cancel
            self._has_cancellations |= cancel
        self._wake_up.add()

    def terminate(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            self.is_closed = self.is_terminated = True
        self._wake_up.add()

    def join(self) -> None:
        if not self._thread or self._pid != os.getpid() or self._thread is threading.current_thread():
            return
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self.terminate()
            raise

    def _finish_at_exit(self) -> None:
        # Python has removed this by now, and a worker that is spawned needs it.
        if self._main_path:
            vars(sys.modules["__main__"]).setdefault("__file__", self._main_path)
        if self._options.user == "Pool" or isinstance(getattr(sys, "last_value", 0), KeyboardInterrupt):
            self.terminate()
        self.close()
        self.join()

    def _broken(self) -> BrokenProcessPool:
        error = BrokenProcessPool(f"the {self._options.user} cannot go on: {self._breakage}")
        error.__cause__ = self._breakage
        return error


_started: weakref.WeakSet[Manager] = weakref.WeakSet()


def _finish_executors() -> None:
    """As the standard ones do, before the program's exit handlers remove what tasks may need."""
    for manager in list(_started):
        if manager._options.user == "Executor":
            manager._finish_at_exit()


getattr(threading, "_register_atexit")(_finish_executors)


class _Run:
    """The manager's thread, and all that ends with it."""

    def __init__(self, manager: Manager) -> None:
        options = manager._options
        self._manager, self._options, self._pending = manager, options, manager._pending
        self._running_max = 2 * options.workers + 1
        depth = self._running_max + _AHEAD_TASKS
        timeout = min(options.task_timeout or 0, _TIMEOUT_MAX_SECONDS)
        self._terms = worker.Terms(
            Channel(options.user, depth, options.limit_bytes, keep_failed=True),
            Channel(options.user, depth, options.limit_bytes), worker.Slots(options.workers),
            options.initializer, options.initargs, options.tasks_per_worker, options.retries > 0,
            math.ceil(timeout * 1e9))
        self._tasks, self._results = self._terms.tasks.attach(), self._terms.results.attach()
        self._returned = self._tasks.values.failed()._open()
        self._slots = self._terms.slots.map()
        self._vacancies: list[int] = []
        self._numbers = itertools.count(1)
        self._running: dict[int, Task] = {}
        self._running_bytes = 0
        self._roomless: tuple[Task, Parts] | None = None
        self._crew = Crew(options.context, self._terms, are_daemons=options.user == "Pool")

    def serve(self) -> None:
        manager = self._manager
        try:
            self._serve_until_done()
            if not manager.is_terminated:
                self._dismiss_workers()
        except BaseException as error:
            with manager._lock:
                manager._breakage = error
        self._crew.dismiss(at_once=True)
        self._fail_all()
        self._crew.join()
        manager._at_exit.cancel()
        vars(self).clear()  # The traceback of a breakage must not keep the memory.

    def _is_done(self) -> bool:
        manager = self._manager
        return manager.is_terminated or (manager.is_closed and not (
            manager._feeders or self._pending or self._running or self._roomless))

    def _serve_until_done(self) -> None:
        manager, poll = self._manager, select.poll()
        handlers: dict[int, Callable[[], object]] = {
            self._results.native.fd(select.POLLIN): self._collect,
            self._returned.fd(select.POLLIN): self._collect_returned,
            self._crew.link.fileno(): lambda: self._note_end(*self._crew.next_end()),
            manager._wake_up.descriptor.number: manager._wake_up.take}
        for descriptor in handlers:
            poll.register(descriptor, select.POLLIN)
        while True:
            self._dispatch()
            if manager._has_cancellations:
                self._cancel()
                self._dispatch()
            if self._is_done():
                return
            while self._vacancies:
                self._crew.start_worker(self._vacancies.pop())
            for descriptor, _ in poll.poll(_NO_ROOM_PAUSE_MS if self._roomless else _PAUSE_MS):
                handlers[descriptor]()

    def _dismiss_workers(self) -> None:
        """They end by themselves, so that their buffers are flushed and their finalizers run."""
        with contextlib.suppress(OSError, RuntimeError):
            self._tasks.values.shutdown()
            self._crew.dismiss(at_once=False)
            while len(self._vacancies) < self._manager._workers and not self._manager.is_terminated:
                if self._crew.link.poll(_NO_ROOM_PAUSE_MS / 1000):
                    self._vacancies.append(self._crew.next_end()[0])

    def _has_place_for(self, task: Task) -> bool:
        count = len(self._running)
        return count < self._running_max or (
            not task.has_future and count < self._running_max + _AHEAD_TASKS
            and self._running_bytes < _AHEAD_BYTES)

    def _dispatch(self) -> None:
        waiting, self._roomless = self._roomless, None
        if waiting:
            self._send(*waiting)
        while (self._pending and not self._roomless and self._has_place_for(self._pending[0])
               and not self._manager.is_terminated):
            task = self._pending.popleft()
            if task.start():
                self._send(task, None)

    def _send(self, task: Task, parts: Parts | None) -> None:
        task.has_started = True
        try:
            parts = parts or to_parts(task.call)
            message = self._tasks.store(parts, 0)
        except BaseException as error:
            task.call = parts = None
            return task.finish(False, error)
        if message is None:
            self._roomless = task, parts
            return
        number = next(self._numbers)
        task.call, task.references, task.size = None, parts.references, len(message)
        self._running[number] = task
        self._running_bytes += task.size
        self._tasks.send(message, math.inf, number.to_bytes(8, "little"))
        task.note_copied()

    def _forget(self, number: int) -> Task | None:
        task = self._running.pop(number, None)
        if task:
            self._manager._finished += 1
            self._running_bytes -= task.size
            if task.returned is not None:
                task.returned.release()
            task.returned = task.references = None
        return task

    def _collect(self) -> None:
        while (message := self._results.receive(0)) is not None:
            message.acknowledge()
            if task := self._forget(_number_of(message)):
                task.finish(*self._outcome(task, message))

    def _outcome(self, task: Task, message: Object) -> tuple[bool, Any]:
        try:
            with message:
                kind, value = self._results.load(message)
        except BaseException as error:
            return False, error
        if kind == worker.RETURNED:
            return True, value
        pickled, text, detail = value
        try:
            raised = pickle.loads(pickled)
            if not isinstance(raised, BaseException):
                raise TypeError(f"it has become a {type(raised).__name__}")
        except BaseException as error:
            raised = pickle.UnpicklingError(f"cannot unpickle the task's exception: {error!r}")
        if kind == worker.RESULT_UNSENT:
            raised = task.error_for_unsent_result(raised, detail)
        # A frozen dataclass would refuse a plain assignment.
        BaseException.__setattr__(raised, "__cause__", RemoteTraceback(f'\n"""\n{text}"""'))
        return False, raised

    def _collect_returned(self) -> None:
        """A message may come back before or after the crew reports its worker's end."""
        while isinstance(message := self._returned.receive(0), Object):
            self._collect()
            number = _number_of(message)
            task = self._running.get(number)
            if not task:
                message.release()
            elif any(slot[worker.TASK_NUMBER] == number for slot in self._slots):
                task.returned = message
            else:
                self._tasks.send(message, math.inf)
        if message not in TRY_AGAIN:
            fail(message)

    def _note_end(self, index: int, exitcode: int) -> None:
        slot = self._slots[index]
        was_ready, number, called_at_ns = slot[:3]
        slot[worker.IS_READY] = slot[worker.TASK_NUMBER] = slot[worker.CALLED_AT_NS] = 0
        self._vacancies.append(index)
        self._collect()
        if not was_ready:
            raise RuntimeError(f"a worker {describe_end(exitcode)} before it was ready; "
                               "if its initializer failed, it has logged why")
        if task := self._running.get(number):
            task.deaths += 1
            if error := self._error_for(task, exitcode, called_at_ns):
                self._forget(number)
                task.finish(False, error)
            elif task.returned is not None:
                message, task.returned = task.returned, None
                self._tasks.send(message, math.inf)

    def _error_for(self, task: Task, exitcode: int, called_at_ns: int) -> WorkerDied | None:
        """None if the task is to run again."""
        if (exitcode == -signal.SIGKILL and called_at_ns
                and time.monotonic_ns() - called_at_ns >= self._terms.timeout_ns):
            return TaskTimeout(f"the task ran for more than its task_timeout of "
                               f"{self._options.task_timeout} s, so its worker was killed", exitcode)
        if task.deaths <= self._options.retries:
            return None
        tries = f", at the last of its {task.deaths} tries" if task.deaths > 1 else ""
        return WorkerDied(f"the task's worker {describe_end(exitcode)}{tries}", exitcode)

    def _cancel(self) -> None:
        """Takes back what no worker has received yet, and sends what is still wanted again."""
        manager = self._manager
        manager._has_cancellations = False
        while manager._cancels_all and self._pending:
            self._pending.popleft().cancel()
        for message in list(iter(lambda: self._tasks.receive(0), None)):
            task = self._running[_number_of(message)]
            if not task.has_future and (task.is_cancelled or manager._cancels_all):
                self._forget(_number_of(message))
                task.cancel()
            else:
                self._tasks.send(message, math.inf)

    def _fail_all(self) -> None:
        manager = self._manager
        tasks = [*self._running.values(), *([self._roomless[0]] if self._roomless else [])]
        while self._pending:
            tasks.append(self._pending.popleft())
        for task in tasks:
            task.returned = task.references = task.call = None
            if not manager._breakage:
                terminated = BrokenProcessPool(f"the {self._options.user} was terminated")
                if task.has_started:
                    task.abandon(terminated)
                else:
                    task.cancel()
            elif task.has_started or task.start():
                task.finish(False, manager._broken())


def _number_of(message: Object) -> int:
    return int.from_bytes(message.meta, "little")
