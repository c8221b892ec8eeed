"""Values that are stored once for many tasks. Each task gets a copy-on-write view."""
from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import Any

from .. import _cache
from .._channel import create_cache, largest_object
from .._native import Object, aligned_copy, measure_parts, write_parts
from .._parts import Parts
from .._pickling import Reference, from_parts, to_parts

# A smaller one is simply sent with each task.
_SIZE_MIN = 256 << 10
_READERS_MAX = 1024
# In a worker. It has one borrow of a value, however many of its tasks keep that.
_attachments: dict[Any, _cache.Cache] = {}
_borrows: weakref.WeakValueDictionary[Any, Object] = weakref.WeakValueDictionary()


def _load_published(reference: Any, handle: int) -> Any:
    key = os.getpid(), reference
    if key not in _attachments:
        _attachments[key] = _cache._reopen(*reference)
    borrow = _borrows.get((key, handle))
    if borrow is None:
        borrow = _borrows[key, handle] = _attachments[key].borrow(handle)
    return borrow.load()


def _load_copy(parts: list[bytes]) -> Any:
    return from_parts([aligned_copy(each) for each in parts])


class Stored(Reference):
    """What Executor.put returns. Anywhere in a task's arguments, it arrives as the value."""

    __module__ = "slabd"

    def __init__(self, parts: Parts, cache: _cache.Cache | None, memory: Object | None) -> None:
        self._references = parts.references
        self._reduced: tuple[Any, ...]
        if cache and memory is not None:
            write_parts(parts, memory)
            handle = memory.publish()
            self._reduced = _load_published, (cache.__reduce__()[1], handle)
            weakref.finalize(self, _revoke, os.getpid(), cache, handle).atexit = False
        else:
            self._reduced = _load_copy, ([b"".join(map(_bytes_of, pieces)) for pieces in parts],)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def load(self) -> Any:
        function, arguments = self._reduced
        return function(*arguments)


def _bytes_of(piece: Any) -> bytes:
    """NumPy gives no memoryview of some types."""
    return bytes(piece.tobytes() if hasattr(piece, "tobytes") else piece)


def _revoke(pid: int, cache: _cache.Cache, handle: int) -> None:
    if pid == os.getpid():
        with contextlib.suppress(OSError):
            cache.revoke(handle)


class Store:
    def __init__(self, limit_bytes: int, workers: int) -> None:
        self._limit_bytes, self._workers = max(limit_bytes, _SIZE_MIN), workers
        self._lock = threading.Lock()
        self._cache: _cache.Cache | None = None

    def put(self, value: Any) -> Stored:
        """What does not fit stays in this process."""
        parts = to_parts(value)
        size, largest = measure_parts(parts)[0], largest_object(self._limit_bytes)
        if not _SIZE_MIN < size <= largest:
            return Stored(parts, None, None)
        with self._lock:
            # A dead worker's borrows last a moment into its successor's time.
            cache = self._cache = self._cache or create_cache(
                "stored", min_object_size=_SIZE_MIN, object_size=largest,
                limit_bytes=max(self._limit_bytes, largest),
                max_readers=min(2 * self._workers + 16, _READERS_MAX))
        memory = cache._open().acquire(size)
        return Stored(parts, cache, None if isinstance(memory, int) else memory)

    def close(self) -> None:
        """The cache ends with its last value."""
        self._cache = None
