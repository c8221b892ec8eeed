"""Connections to the daemon, and attachments to its caches."""
from __future__ import annotations

import contextlib
import errno
import functools
import json
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._native import Object, measure_parts, write_parts
from ._pickling import to_parts
from ._queue import Queue
from ._waiting import Turns, checked, in_slices, milliseconds, when_ready

ANYONE = _NEVER = 2**64 - 1
# A socket's path and a timeout.
_Address = tuple[str | None, float]
_shared_connections: weakref.WeakValueDictionary[_Address, Connection] = weakref.WeakValueDictionary()


def _address(path: str | os.PathLike[str] | None, timeout: float) -> _Address:
    path = path or os.environ.get("SLABD_SOCKET")
    return os.path.abspath(path) if path else None, timeout


def _shared_connection(address: _Address) -> Connection:
    """For caches whose user never sees a connection, and so cannot close it."""
    return _shared_connections.get(address) or _shared_connections.setdefault(
        address, Connection(*address))


def connect(path: str | os.PathLike[str] | None = None, *, timeout: float = 5) -> Connection:
    """Connects to the daemon, by default where libslabd would. `timeout` is for each request."""
    return Connection(path, timeout)


class Connection:
    def __init__(self, path: str | os.PathLike[str] | None, timeout: float) -> None:
        self._arguments = _address(path, timeout)
        try:
            self._link: _native.Connection | None = _native.connect(
                self._arguments[0], milliseconds(timeout))
        except (FileNotFoundError, ConnectionRefusedError) as error:
            advice = "or run this program's own: with slabd.private_daemon(): ..."
            raise OSError(error.errno, f"{error.strerror}; {advice}") from None

    def _open(self) -> _native.Connection:
        link = self._link
        if link is None:
            raise ValueError("the connection is closed")
        return link

    def create(self, name: str, *, object_size: int, prototype: Any = b"", offer_timeout: float = 0,
               **options: int) -> Cache:
        """Creates a cache, or opens one that agrees. 0 is the default; math.inf is never.

        The options are those of "slabctl create --help", with _ for -: limit=8, no_reap=True.
        """
        options["object_size"] = object_size
        if offer_timeout:
            never = offer_timeout == math.inf
            options["offer_timeout_ms"] = _NEVER if never else milliseconds(offer_timeout)
        return Cache(self, name, self._open().create(name, memoryview(prototype).tobytes(), options))

    def open(self, name: str, *, read_only: bool = False) -> Cache:
        """With `read_only`, no library's write to an object reaches anybody else."""
        return Cache(self, name, self._open().open(name, read_only), read_only)

    def destroy(self, name: str) -> None:
        self._open().destroy(name)

    def shrink(self, name: str | None = None) -> None:
        self.call("io.slabd.Shrink", name=name)

    def call(self, method: str, /, **parameters: Any) -> dict[str, Any]:
        """Calls any method of the protocol, such as "io.slabd.ListCaches"."""
        reply: dict[str, Any] = json.loads(self._open().call(method, json.dumps(parameters)))
        return reply

    def monitor(self, each: Callable[[dict[str, Any]], object]) -> None:
        """Calls `each` with every event, until it returns something true."""
        self._open().subscribe("io.slabd.Monitor", "{}", lambda text: each(json.loads(text)))

    def close(self) -> None:
        """Open caches stay usable."""
        self._link = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, self._arguments


class Cache:
    """An attachment to a cache. Unpickling one attaches anew, to the very same cache."""

    def __init__(self, connection: Connection, name: str, attachment: _native.Cache,
                 read_only: bool = False) -> None:
        self.name, self.read_only = name, read_only
        self._connection, self._link = connection, connection._open()
        self._id = attachment.id()
        self._attachment: _native.Cache | None = attachment
        self._objects: weakref.WeakSet[Object] = weakref.WeakSet()
        self._queues: weakref.WeakSet[Queue] = weakref.WeakSet()
        self._turns = Turns()

    def _open(self) -> _native.Cache:
        attachment = self._attachment
        if attachment is None:
            raise ValueError(f'cache "{self.name}" is closed')
        return attachment

    def _track(self, obj: Object) -> Object:
        self._objects.add(obj)
        if self._attachment is None:  # by another thread, just now
            obj._abandon()
            self._open()
        return obj

    def _call(self, method: str, **parameters: Any) -> dict[str, Any]:
        parameters |= {"name": self.name, "id": f"{self._id:016x}"}
        reply: dict[str, Any] = json.loads(self._link.call(method, json.dumps(parameters)))
        return reply

    def _acquire_within(self, size: int | None, wait_ms: int) -> Object | int:
        return self._open().acquire_wait(size, wait_ms)

    def acquire(self, timeout: float | None = 0, *, size: int | None = None) -> Object:
        """At the limit, raises CacheFullError; or waits `timeout` seconds, or with None for ever."""
        if timeout == 0:
            return self._track(checked(self._open().acquire(size)))
        return self._track(in_slices(functools.partial(self._acquire_within, size), timeout))

    def try_acquire(self, *, size: int | None = None) -> Object:
        """Never waits: raises BlockingIOError if the cache has to grow first."""
        return self._track(checked(self._open().try_acquire(size)))

    async def aacquire(self, *, size: int | None = None) -> Object:
        """Waits for growth or a release without blocking the event loop."""
        # At a budget, a release can still help, if there is anything to release.
        has_slabs = functools.cache(lambda: bool(self.info()["slabs"]))

        def attempt() -> Object | int:
            outcome = self._open().try_acquire(size)
            return -errno.EAGAIN if outcome == -errno.ENOSPC or (
                outcome == -errno.ENOMEM and has_slabs()) else outcome

        async with self._turns.take(size):
            return self._track(await when_ready(attempt, self.fileno))

    def fileno(self) -> int:
        """Readable when a try_acquire() that failed may succeed."""
        return self._open().fd()

    def dump(self, value: Any, timeout: float | None = 0) -> Object:
        """An object that holds the value, for load() in any process. It waits as acquire() does."""
        parts = to_parts(value)
        obj = self.acquire(timeout, size=measure_parts(parts)[0])
        write_parts(parts, obj)
        return obj

    def acquire_many(self, count: int, *, size: int | None = None) -> list[Object]:
        """All of them, or none."""
        with contextlib.ExitStack() as undo:
            objects = [undo.enter_context(self.acquire(size=size)) for _ in range(count)]
            undo.pop_all()
        return objects

    def queue(self, name: str | None = None, **options: int) -> Queue:
        """Creates a queue, or opens one that agrees. With no name, it is for replies.

        The options are depth, max_deliveries, keep_failed, broadcast, retain and spin_us.
        """
        return Queue(self, name, self._open().queue(name, options))

    def open_queue(self, name: str) -> Queue:
        return Queue(self, name, self._open().queue(name))

    def destroy_queue(self, name: str) -> None:
        for obj in list(self._objects):
            obj._let_queue_go(None)
        self._open().destroy_queue(name)

    def claim(self, handle: int) -> Object:
        return self._track(self._open().claim(handle))

    def borrow(self, handle: int) -> Object:
        """The object is read-only."""
        return self._track(self._open().borrow(handle))

    def revoke(self, handle: int) -> None:
        self._open().revoke(handle)

    @property
    def peer(self) -> int:
        """What others call this attachment. It differs in a forked child."""
        return self._open().peer()

    @property
    def address_range(self) -> tuple[int, int]:
        """The start and size, for registering with a device."""
        return self._open().range()

    def info(self) -> dict[str, Any]:
        """The options and counts, as "slabctl show --json" gives them."""
        info: dict[str, Any] = self._call("io.slabd.GetCache")["cache"]
        return info

    def prefault(self) -> None:
        self._open().prefault()

    def reserve(self, count: int, *, size: int | None = None) -> None:
        """Keeps so many objects ready and mapped until the cache is closed. 0 ends that."""
        self._open().reserve(self.info()["object_size"] if size is None else size, count)

    def verify(self) -> None:
        self._open().verify()

    def close(self) -> None:
        """Closes its queues, and releases or requeues each object when that has no view left."""
        self._attachment = None
        for obj in list(self._objects):
            obj._abandon()
        for queue in list(self._queues):
            queue.close()

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._open()
        return _reopen, (self._connection._arguments, self.name, self._id, self.read_only)


class _Unreachable(Cache):
    """Fails when used. A Pool's worker that fails while unpickling loses its task without a word."""

    def __init__(self, name: str, error: OSError) -> None:
        self.name, self._error = name, error
        self._objects, self._queues, self._turns = weakref.WeakSet(), weakref.WeakSet(), Turns()

    def _open(self) -> _native.Cache:
        raise self._error

    def _call(self, method: str, **parameters: Any) -> dict[str, Any]:
        raise self._error


def _reopen(address: _Address, name: str, cache_id: int, read_only: bool) -> Cache:
    try:
        connection = _shared_connection(address)
        cache = connection.open(name, read_only=read_only)
        if cache._id != cache_id:
            # This raises CacheGoneError, unless the cache has only lost its name to a newer one.
            reply = connection.call("io.slabd.GetCache", name=name, id=f"{cache_id:016x}")
            cache = connection.open(reply["cache"]["name"], read_only=read_only)
        return cache
    except OSError as error:
        if error.errno is None:  # It is a signal handler's.
            raise
        return _Unreachable(name, error)
