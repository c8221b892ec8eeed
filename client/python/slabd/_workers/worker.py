"""What runs in a worker process."""
from __future__ import annotations

import dataclasses
import fcntl
import itertools
import math
import mmap
import multiprocessing
import os
import pickle
import reprlib
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from .._channel import Channel, End
from .._descriptor import Descriptor
from .._native import Object, kill_after, open_memory_file
from .._pickling import to_parts
from .stored import Stored

# A worker's slot, which the manager reads after its death. Its task's number is 0 between tasks.
IS_READY, TASK_NUMBER, CALLED_AT_NS = range(3)
_SLOT_WORDS = 8
# The first item of an answer.
RETURNED, RAISED, RESULT_UNSENT = range(3)


class Slots:
    def __init__(self, count: int) -> None:
        self._size, self._file = count * _SLOT_WORDS * 8, Descriptor(open_memory_file())
        os.ftruncate(self._file.number, self._size)

    def map(self) -> list[memoryview]:
        words = memoryview(mmap.mmap(self._file.number, self._size)).cast("q")
        return [words[at:at + _SLOT_WORDS] for at in range(0, len(words), _SLOT_WORDS)]


@dataclasses.dataclass
class Terms:
    """All that a worker is given."""

    tasks: Channel
    results: Channel
    slots: Slots
    initializer: Callable[..., object] | None
    initargs: Any
    tasks_max: int | None
    may_be_retried: bool
    timeout_ns: int


def leave_ctrl_c_to_the_parent() -> None:
    """With a handler, since a program that a task runs would inherit SIG_IGN."""
    signal.signal(signal.SIGINT, lambda *_: None)


def _end_with_starter() -> None:
    """The kernel kills us when the starter's end of this pipe closes, whatever we are doing."""
    starter = multiprocessing.parent_process()
    assert starter
    fcntl.fcntl(starter.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(starter.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(starter.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    if not starter.is_alive():
        os._exit(1)


def _failure(kind: int, error: BaseException, detail: str = "") -> tuple[int, Any]:
    """The error has a pickle of its own, so that its traceback arrives even if that fails."""
    text = "".join(traceback.format_exception(error))
    try:
        pickled = pickle.dumps(error)
    except Exception as unpicklable:
        pickled = pickle.dumps(pickle.PicklingError(
            f"cannot pickle the task's {type(error).__name__}: {unpicklable}"))
    return kind, (pickled, text, detail)


class _Worker:
    def __init__(self, terms: Terms, slot: memoryview) -> None:
        self._terms, self._slot = terms, slot
        self._tasks: End = terms.tasks.attach()
        self._results: End = terms.results.attach()

    def _call(self, message: Object) -> Any:
        function, args, kwargs = self._tasks.load(message, not self._terms.may_be_retried)
        if not self._terms.timeout_ns:
            return function(*args, **kwargs)
        self._slot[CALLED_AT_NS] = time.monotonic_ns()
        kill_after(self._terms.timeout_ns)
        try:
            return function(*args, **kwargs)
        finally:
            kill_after(0)
            self._slot[CALLED_AT_NS] = 0

    def _answer(self, message: Object) -> Object | None:
        try:
            answer = RETURNED, self._call(message)
        except BaseException as error:
            answer = _failure(RAISED, error)
        try:
            return self._results.store(to_parts(answer), math.inf)
        except BaseException as error:
            answer = _failure(RESULT_UNSENT, error, reprlib.repr(answer[1]))
        return self._results.store(to_parts(answer), math.inf)

    def run_one(self) -> bool:
        """Returns false once the pool has no more."""
        try:
            message = self._tasks.receive(math.inf)
        except BrokenPipeError:
            return False
        assert message is not None
        self._slot[TASK_NUMBER] = int.from_bytes(message.meta, "little")
        answer = self._answer(message)
        assert answer is not None
        self._results.send(answer, math.inf, message.meta)
        message.acknowledge()
        self._slot[TASK_NUMBER] = 0
        return True


def work(terms: Terms, index: int) -> None:
    leave_ctrl_c_to_the_parent()
    _end_with_starter()
    slot = terms.slots.map()[index]
    worker = _Worker(terms, slot)
    if terms.initializer:
        try:
            # Under fork they were not pickled.
            terms.initializer(*(each.load() if isinstance(each, Stored) else each
                                for each in terms.initargs))
        except BaseException:
            import logging

            logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=True)
            sys.exit(1)
    slot[IS_READY] = True
    for _ in range(terms.tasks_max) if terms.tasks_max else itertools.count():
        if not worker.run_one():
            return
