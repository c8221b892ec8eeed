"""Stand-ins for multiprocessing.Queue and JoinableQueue."""
from __future__ import annotations

import math
import queue
import select
import time
import types
from multiprocessing import context
from typing import Any

from .._channel import DEFAULT_LIMIT_BYTES, Channel, End
from .._descriptor import Counter, Descriptor
from .._pickling import to_parts

_DEPTH_MAX = 1 << 20
# Just below a power of two, so that the ring takes 8 MiB and not 16.
_UNBOUNDED_DEPTH = 1_000_000
_JOIN_PAUSE_MIN_SECONDS, _JOIN_PAUSE_MAX_SECONDS = 0.0001, 0.02
# Nothing tells when a pickle that is not for a new process has been used, or thrown away.
_kept_for_pickles: set[Descriptor] = set()


def _deadline(block: bool, timeout: float | None) -> float:
    if not block:
        return 0
    return math.inf if timeout is None else time.monotonic() + timeout


class Queue:
    """As the standard one, but large arrays and tensors arrive as views of shared memory.

    `limit_bytes` bounds the values that wait.
    """

    def __init__(self, maxsize: int = 0, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        if maxsize > _DEPTH_MAX:
            raise ValueError(f"maxsize can be {_DEPTH_MAX} at most, not {maxsize}")
        self._channel = Channel("Queue", maxsize if maxsize > 0 else _UNBOUNDED_DEPTH, limit_bytes)
        self._closed = False
        # A child inherits this, which keeps the cache for it until it has attached.
        self._keeper: Descriptor | None = Descriptor(self._attach().cache._open().keep())

    def _attach(self) -> End:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        return self._channel.attach()

    def __getstate__(self) -> dict[str, Any]:
        if self._closed:
            self._attach()
        keeper = self._keeper = self._keeper or Descriptor(self._attach().cache._open().keep())
        if context.get_spawning_popen():
            return self.__dict__
        _kept_for_pickles.add(keeper)
        return self.__dict__ | {"_keeper": None}

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """The value is copied before this returns. It waits for memory as it does for a place."""
        end, deadline = self._attach(), _deadline(block, timeout)
        memory = end.store(to_parts(obj), deadline)
        if memory is None:
            raise queue.Full
        with memory:
            if not end.send(memory, deadline):
                raise queue.Full

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        end = self._attach()
        memory = end.receive(_deadline(block, timeout))
        if memory is None:
            raise queue.Empty
        memory.acknowledge()
        with memory:
            return end.load(memory)

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def get_nowait(self) -> Any:
        return self.get(False)

    def qsize(self) -> int:
        return self._attach().native.count()

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        return self._attach().native.is_full()

    def close(self) -> None:
        """Ends this process's use of it. Values that it has got stay valid."""
        self._closed, self._keeper = True, None
        self._channel.detach()

    def join_thread(self) -> None:
        """There is no feeder thread to wait for."""

    def cancel_join_thread(self) -> None:
        """There is no feeder thread to wait for."""

    __class_getitem__: Any = classmethod(types.GenericAlias)


class JoinableQueue(Queue):
    """The kernel counts the unfinished tasks, so there is no lock for a killed process to keep."""

    def __init__(self, maxsize: int = 0, limit_bytes: int = DEFAULT_LIMIT_BYTES) -> None:
        super().__init__(maxsize, limit_bytes)
        self._unfinished = Counter(by_ones=True)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        self._unfinished.add()
        try:
            super().put(obj, block, timeout)
        except BaseException:
            self.task_done()
            raise

    def task_done(self) -> None:
        try:
            self._unfinished.take()
        except BlockingIOError:
            raise ValueError("task_done() called too many times") from None

    def join(self) -> None:
        """The kernel can wake nobody when its count reaches zero, so this looks now and then."""
        unfinished, pause = select.poll(), _JOIN_PAUSE_MIN_SECONDS
        unfinished.register(self._unfinished.descriptor.number, select.POLLIN)
        while unfinished.poll(0):
            time.sleep(pause)
            pause = min(2 * pause, _JOIN_PAUSE_MAX_SECONDS)
