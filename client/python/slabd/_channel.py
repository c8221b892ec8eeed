"""Carries values between processes, in a temporary cache with size classes and one queue.

Large arrays arrive as views, which keep their object in use. A quarter more than the limit is set
aside for those, and beyond that they arrive as copies. So what is kept never blocks the next value.
"""
from __future__ import annotations

import errno
import operator
import os
import time
from typing import Any

from . import _cache, _shared_daemon
from ._native import CacheGoneError, Object, fail, measure_parts, read_parts, write_parts
from ._parts import Parts
from ._pickling import from_parts
from ._queue import Queue
from ._waiting import SLICE_SECONDS, TRY_AGAIN, milliseconds

DEFAULT_LIMIT_BYTES = 4 << 30
_OBJECT_SIZE_MIN, _OBJECT_SIZE_MAX = 128, 16 << 30
# A buffer that has pages of its own is above 256 KiB, and is padded by two pages.
_PADDING_SHARE = (256 << 10) // (2 * os.sysconf("SC_PAGESIZE"))
_SLICE_MS = milliseconds(SLICE_SECONDS)
# The first wait for memory is short, so that a daemon that is gone is reported at once.
_FIRST_WAIT_MS = 50


def create_cache(purpose: str, **options: int) -> _cache.Cache:
    connection = _cache._shared_connection((_shared_daemon.socket_path(), 5))
    name = f"{purpose}-{os.getpid()}-{os.urandom(6).hex()}"
    return connection.create(name, temporary=True, **options)


def largest_object(limit_bytes: int) -> int:
    return min(limit_bytes + limit_bytes // _PADDING_SHARE, _OBJECT_SIZE_MAX)


def _wait_ms(deadline: float) -> int:
    left = deadline - time.monotonic()
    return _SLICE_MS if left > SLICE_SECONDS else milliseconds(max(left, 0))


class Channel:
    """It can be pickled and inherited. Its cache ends with the last process that has attached."""

    def __init__(self, user: str, depth: int, limit_bytes: int, keep_failed: bool = False) -> None:
        """`user` names the class that has the limit_bytes, for messages."""
        if operator.index(limit_bytes) < _OBJECT_SIZE_MIN:
            raise ValueError(f"a limit_bytes of {limit_bytes} has no room for any value")
        self.user, self.limit_bytes = user, limit_bytes
        self.views_max = limit_bytes // 4
        room = max(limit_bytes, largest_object(limit_bytes)) + self.views_max
        cache = create_cache(user.lower(), min_object_size=_OBJECT_SIZE_MIN, max_readers=1,
                             object_size=largest_object(limit_bytes), limit_bytes=room)
        values = cache.queue("values", depth=depth, keep_failed=keep_failed)
        self._reference = cache.__reduce__()[1]
        self.socket: str = self._reference[0][0]
        self._end: End | None = End(self, values)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_end": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        _shared_daemon.use(self.socket)

    def attach(self) -> End:
        end = self._end
        if not end or end.pid != os.getpid():
            _check_daemon(self.socket, self.user)
            try:
                end = self._end = End(self, _cache._reopen(*self._reference).open_queue("values"))
            except PermissionError as error:
                raise PermissionError(error.errno, (
                    f"{error.strerror}; a process that changes its user must use the {self.user} "
                    "before that, for example by qsize(), or create it afterwards")) from None
        return end

    def detach(self) -> None:
        self._end = None


def _check_daemon(socket: str, user: str) -> None:
    if _shared_daemon.is_gone(socket):
        raise CacheGoneError(errno.EIDRM, (
            f"the daemon of this {user} has ended; if it was a private_daemon(), leave that out, "
            "and the daemon lasts as long as it is used"))


class End:
    """What one process has of a Channel. A deadline that has passed still gets one try."""

    def __init__(self, channel: Channel, values: Queue) -> None:
        self.pid, self.cache, self.values = os.getpid(), values.cache, values
        self._socket, self._user = channel.socket, channel.user
        self._limit_bytes, self._views_max = channel.limit_bytes, channel.views_max
        self._native_cache, self.native = self.cache._open(), values._open()

    def store(self, parts: Parts, deadline: float) -> Object | None:
        """Returns None if there was no room in time."""
        size, padding = measure_parts(parts)
        if size - padding > self._limit_bytes or size > _OBJECT_SIZE_MAX:
            raise ValueError(f"a value of {size - padding} bytes is too large: " + (
                f"raise the {self._user}'s limit_bytes, which is {self._limit_bytes}"
                if size <= _OBJECT_SIZE_MAX else "the most is 16 GiB, so split it"))
        wait_ms = min(_wait_ms(deadline), _FIRST_WAIT_MS)
        while isinstance(memory := self._acquire(size, wait_ms), int):
            if not wait_ms:
                return None
            wait_ms = _wait_ms(deadline)
        write_parts(parts, memory)
        return memory

    def _acquire(self, size: int, wait_ms: int) -> Object | int:
        cache = self._native_cache
        if wait_ms and isinstance(memory := cache.acquire_wait(size, wait_ms), Object):
            return memory
        memory = cache.try_acquire(size)
        if memory == -errno.EAGAIN or memory == -errno.ENOMEM:
            _check_daemon(self._socket, self._user)
            memory = cache.acquire(size)
        # A budget or the host may run out before the limit, until a consumer catches up.
        if memory == -errno.ENOMEM:
            if self.cache.info()["active_objects"]:
                return memory
            memory = cache.acquire(size)
        if isinstance(memory, int) and memory not in TRY_AGAIN and memory != -errno.ENOSPC:
            fail(memory)
        return memory

    def send(self, memory: Object, deadline: float, *meta: bytes) -> bool:
        wait_ms = 0
        while outcome := self.native.send(memory, None, wait_ms, *meta):  # type: ignore[arg-type]
            if outcome not in TRY_AGAIN:
                fail(outcome)
            if not (wait_ms := _wait_ms(deadline)):
                return False
        return True

    def receive(self, deadline: float) -> Object | None:
        wait_ms = 0
        while isinstance(memory := self.native.receive(wait_ms), int):
            if memory not in TRY_AGAIN:
                fail(memory)
            if not (wait_ms := _wait_ms(deadline)):
                return None
        return memory

    def load(self, memory: Object, may_change_it: bool = True) -> Any:
        return from_parts(read_parts(memory, may_change_it, self._views_max))
