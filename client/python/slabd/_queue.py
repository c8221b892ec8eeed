"""Queues of a cache's objects."""
from __future__ import annotations

import errno
import select
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _native
from ._native import Object
from ._waiting import SLICE_SECONDS, TRY_AGAIN, Turns, checked, in_slices, milliseconds, when_ready

if TYPE_CHECKING:
    from ._cache import Cache


class Queue:
    """A named queue. A timeout of 0 raises BlockingIOError, and one that passes TimeoutError."""

    def __init__(self, cache: Cache, name: str | None, opened: _native.Queue | OSError) -> None:
        self.cache, self.name = cache, name
        self._opened: _native.Queue | OSError | None = opened
        self._turns = Turns()
        self._unsent: dict[int, tuple[Iterator[Object], Object]] = {}  # by the iterator's ID
        cache._queues.add(self)

    def _open(self) -> _native.Queue:
        opened = self._opened
        if isinstance(opened, _native.Queue):
            return opened
        raise opened or ValueError(f'queue "{self.name}" is closed')

    def _own_name(self) -> str:
        if self.name is None:
            raise ValueError("a queue for replies has no name, and is only for its creator")
        return self.name

    def send(self, obj: Object, timeout: float | None = None, *, length: int | None = None,
             meta: Any = None, reply_to: Queue | None = None) -> None:
        """After any failure, the object is still the caller's.

        With neither `meta` nor `reply_to`, a message that is sent on keeps those that it came with.
        """
        in_slices(self._sender(obj, length, meta, reply_to), timeout)

    def _sender(self, obj: Object, length: int | None, meta: Any,
                reply_to: Queue | None) -> Callable[[int], int]:
        envelope: list[Any] = [] if meta is None else [memoryview(meta).tobytes()]
        if reply_to:
            envelope = [envelope[0] if envelope else b"", reply_to._open()]
        return lambda wait_ms: self._open().send(obj, length, wait_ms, *envelope)

    def receive(self, timeout: float | None = None) -> Object:
        return self.cache._track(in_slices(lambda wait_ms: self._open().receive(wait_ms), timeout))

    def __iter__(self) -> Iterator[Object]:
        """Receives until the queue has been shut down and drained."""
        while (received := [self._open().receive(milliseconds(SLICE_SECONDS))]) != [-errno.EPIPE]:
            if received[0] not in TRY_AGAIN:
                # From a list, so that the loop's own name is the only one that the object has.
                yield self.cache._track(checked(received.pop()))

    def send_many(self, objects: Iterable[Object], timeout: float | None = None) -> int:
        """Waits only for the first, and returns how many were sent.

        It takes no more from an iterator than seem to fit. If one then does not, the next call with
        that iterator begins with it.
        """
        iterator, count = iter(objects), 0
        while not (count and self._open().is_full()):
            unsent = self._unsent.get(id(iterator))
            try:
                obj = unsent[1] if unsent else next(iterator)
            except StopIteration:
                break
            if iterator is objects:
                self._unsent[id(iterator)] = iterator, obj
            if not count:
                self.send(obj, timeout)
            elif self._open().send(obj, None, 0):
                break
            self._unsent.pop(id(iterator), None)
            count += 1
        return count

    def receive_many(self, count: int, timeout: float | None = None) -> list[Object]:
        """Waits only for the first."""
        objects = [self.receive(timeout)] if count > 0 else []
        while len(objects) < count and isinstance(obj := self._open().receive(0), Object):
            objects.append(self.cache._track(obj))
        return objects

    async def asend(self, obj: Object, *, length: int | None = None, meta: Any = None,
                    reply_to: Queue | None = None) -> None:
        """If this is cancelled, the object is still the caller's."""
        opened = self._open()  # which keeps the descriptor open
        send = self._sender(obj, length, meta, reply_to)
        async with self._turns.take(select.POLLOUT):
            await when_ready(lambda: send(0), lambda: opened.fd(select.POLLOUT))

    async def areceive(self) -> Object:
        """If this is cancelled, it has taken nothing."""
        opened = self._open()
        async with self._turns.take(select.POLLIN):
            return self.cache._track(
                await when_ready(lambda: self._open().receive(0), lambda: opened.fd(select.POLLIN)))

    def failed(self) -> Queue:
        """The queue of this one's failed messages. What is dropped unreleased stays there."""
        self._open()
        return self.cache.open_queue(f"{self._own_name()}/failed")

    def set_deadline(self, seconds: float | None) -> None:
        """If this process keeps a message from this Queue for longer, it is killed."""
        self._open().set_deadline(milliseconds(seconds or 0))

    def extend(self, obj: Object) -> None:
        """Starts that message's time again."""
        self._open().extend(obj.handle)

    def shutdown(self) -> None:
        """Sends then raise BrokenPipeError; so do receives, once nothing is left."""
        self._open().shutdown()

    def stats(self) -> dict[str, int]:
        """How many messages are waiting, leased and failed, and how many senders and receivers."""
        return self._open().stats()

    def subscribe(self, depth: int = 0, *, drop_oldest: bool = False) -> None:
        """For a broadcast. A depth of 0 is the queue's."""
        self._open().subscribe(depth, drop_oldest)

    def trim(self, keep: int) -> None:
        """Subscribers that drop miss all but the newest `keep` messages so far."""
        self._open().trim(keep)

    def fileno(self, event: int = select.POLLIN) -> int:
        """A descriptor that is readable when a receive, or with POLLOUT a send, may succeed."""
        return self._open().fd(event)

    def qsize(self) -> int:
        return self._open().count()

    def info(self) -> dict[str, Any]:
        """The options and counts, as "slabctl queues --json" gives them."""
        info: dict[str, Any] = self.cache._call("io.slabd.GetQueue", queue=self._own_name())["queue"]
        return info

    def close(self) -> None:
        """What was sent stays queued, and what was received stays the caller's."""
        opened, self._opened = self._opened, None
        if isinstance(opened, _native.Queue):
            for obj in list(self.cache._objects):
                obj._let_queue_go(opened)

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._open()
        return _reopen, (self.cache, self._own_name())


def reply(request: Object, answer: Object, timeout: float | None = None, *,
          length: int | None = None) -> None:
    """This is Object.reply."""
    in_slices(lambda wait_ms: request._reply(answer, length, wait_ms), timeout)


def _reopen(cache: Cache, name: str) -> Queue:
    """A failure waits for the first use, as a cache's does."""
    try:
        return cache.open_queue(name)
    except OSError as error:
        if error.errno is None:  # It is a signal handler's.
            raise
        return Queue(cache, name, error)
