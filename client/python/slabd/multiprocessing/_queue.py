"""A stand-in for multiprocessing.Queue, made of a temporary cache with size classes and one queue."""
from __future__ import annotations

import errno
import math
import operator
import os
import queue
import threading
import time
import types
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _cache
from .._native import CacheFullError, Object, measure_parts, read_parts, write_parts
from .._waiting import SLICE_SECONDS, milliseconds
from . import _heirs
from ._deadlock import DeadlockWatch
from ._pickling import from_parts, to_parts

DEFAULT_LIMIT_BYTES = 4 << 30
_OBJECT_SIZE_MIN, _OBJECT_SIZE_MAX = 128, 16 << 30
_DEPTH_MAX = 1 << 20
# Just below a power of two, so that the ring takes 8 MiB and not 16.
_UNBOUNDED_DEPTH = 1_000_000
_NO_MEMORY_PAUSE_SECONDS = 0.05
_SLICE_MS = milliseconds(SLICE_SECONDS)
Result = TypeVar("Result")


class _Attachment:
    """What one process has of a Queue."""

    def __init__(self, cache: _cache.Cache, depth: int) -> None:
        self.pid, self.cache = os.getpid(), cache
        self.values = cache.queue("values", depth=depth)
        self.native_cache, self.native = cache._open(), self.values._open()
        self.watch = DeadlockWatch(self.values)
        self.heirloom = _heirs.Heirloom(cache)
        self.last_getter = 0


class Queue:
    """As the standard one, but arrays and tensors arrive as views of shared memory.

    `limit_bytes` bounds the values that wait together with those that consumers still refer to.
    """

    _attachment: _Attachment | None

    def __init__(self, maxsize: int = 0, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        if maxsize > _DEPTH_MAX:
            raise ValueError(f"maxsize can be {_DEPTH_MAX} at most, not {maxsize}")
        if operator.index(limit_bytes) < _OBJECT_SIZE_MIN:
            raise ValueError(f"a limit_bytes of {limit_bytes} has no room for any value")
        cache = _cache._shared_connection(_cache._address(None, 5)).create(
            f"queue-{os.getpid()}-{os.urandom(6).hex()}", temporary=True, max_readers=1,
            min_object_size=_OBJECT_SIZE_MIN, object_size=min(limit_bytes, _OBJECT_SIZE_MAX),
            limit_bytes=limit_bytes)
        depth = maxsize if maxsize > 0 else _UNBOUNDED_DEPTH
        self.__setstate__((cache.__reduce__()[1], depth, limit_bytes, None))
        self._attachment = _Attachment(cache, depth)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._reference, self._depth, self._limit_bytes, self._attach().heirloom.pickled_copy()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._reference, self._depth, self._limit_bytes, claim = state
        self._claim = _heirs.unpickled_copy(claim)  # on the parent's attachment, until there is our own
        self._attachment = None
        self._closed = False

    def _attach(self) -> _Attachment:
        attachment = self._attachment
        if not attachment or attachment.pid != os.getpid():
            if self._closed:
                raise ValueError(f"Queue {self!r} is closed")
            attachment = _Attachment(_cache._reopen(*self._reference), self._depth)
            self._attachment, self._claim = attachment, None
        return attachment

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """The value is copied before this returns. It waits for memory as it does for a place."""
        attachment, parts = self._attach(), to_parts(obj)
        size, deadline = measure_parts(parts), _deadline(block, timeout)
        try:
            memory = attachment.native_cache.acquire(size)
        except OSError:
            memory = None
        with memory or self._wait_for_memory(attachment, size, deadline) as memory:
            write_parts(parts, memory)
            _wait(deadline, queue.Full, attachment.native.send, memory, None)

    def _wait_for_memory(self, attachment: _Attachment, size: int, deadline: float) -> Object:
        if size > min(self._limit_bytes, _OBJECT_SIZE_MAX):
            raise ValueError(f"a value of {size} bytes is too large: " + (
                f"raise the Queue's limit_bytes, which is {self._limit_bytes}"
                if size <= _OBJECT_SIZE_MAX else "the most is 16 GiB, so split it"))

        def acquire(wait_ms: int) -> Object:
            try:
                cache = attachment.native_cache
                return cache.acquire_wait(size, wait_ms) if wait_ms else cache.acquire(size)
            except OSError as error:
                # A budget or the host may run out before the limit, until a consumer catches up.
                if error.errno == errno.ENOMEM and attachment.cache.info()["active_objects"]:
                    time.sleep(min(wait_ms / 1000, _NO_MEMORY_PAUSE_SECONDS))
                elif error.errno == errno.ENOMEM:
                    return cache.acquire(size)  # The last value may have gone just now.
                elif not isinstance(error, (CacheFullError, TimeoutError)):
                    raise
            if attachment.last_getter == threading.get_ident():
                self._check_for_deadlock(attachment)
            raise TimeoutError

        try:
            return _wait(deadline, queue.Full, acquire)
        finally:
            attachment.watch.note_end_of_wait()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        attachment = self._attach()

        def receive(wait_ms: int) -> Object:
            try:
                return attachment.native.receive(wait_ms)
            except (BlockingIOError, TimeoutError):
                self._check_for_deadlock(attachment)
                raise

        try:
            memory = attachment.cache._track(_wait(_deadline(block, timeout), queue.Empty, receive))
        except BaseException:
            attachment.watch.note_end_of_wait()
            raise
        memory.acknowledge()
        attachment.last_getter = threading.get_ident()
        attachment.watch.note_progress()
        _heirs.values.add(memory)
        return from_parts(read_parts(memory))

    def _check_for_deadlock(self, attachment: _Attachment) -> None:
        if attachment.watch.is_deadlocked():
            attachment.watch.note_progress()
            raise CacheFullError(errno.ENOSPC, (
                "the next value has no room, because consumers still refer to earlier ones "
                f"({len(attachment.cache._objects)} in this process): drop or copy those, or raise "
                f"the Queue's limit_bytes, which is {self._limit_bytes}"))

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def get_nowait(self) -> Any:
        return self.get(False)

    def qsize(self) -> int:
        return self._attach().native.count()

    def empty(self) -> bool:
        attachment = self._attach()
        if attachment.native.count():
            return False
        self._check_for_deadlock(attachment)
        attachment.watch.note_end_of_wait()
        return True

    def full(self) -> bool:
        return bool(self.qsize() >= self._depth)

    def close(self) -> None:
        """Ends this process's use of it. Values that it has got stay valid."""
        self._closed, self._attachment, self._claim = True, None, None

    def join_thread(self) -> None:
        """There is no feeder thread to wait for."""

    def cancel_join_thread(self) -> None:
        """There is no feeder thread to wait for."""

    __class_getitem__: Any = classmethod(types.GenericAlias)


def _deadline(block: bool, timeout: float | None) -> float:
    if not block:
        return 0
    return math.inf if timeout is None else time.monotonic() + timeout


def _wait(deadline: float, failure: type[Exception], attempt: Callable[..., Result],
          *arguments: Any) -> Result:
    """Gives `attempt` a timeout as its last argument. Even a deadline that has passed gets one try."""
    while True:
        left = deadline - time.monotonic()
        wait_ms = _SLICE_MS if left > SLICE_SECONDS else milliseconds(max(left, 0))
        try:
            return attempt(*arguments, wait_ms)
        except (BlockingIOError, InterruptedError, TimeoutError):
            if left <= 0:
                break
    raise failure
