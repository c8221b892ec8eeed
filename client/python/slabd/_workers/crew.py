"""Starts workers when the manager asks, and tells it how each has ended.

Under fork this runs in a process that is forked when the pool starts, so that a later worker
inherits no results and no threads. Under the other methods it is a thread.
"""
from __future__ import annotations

import contextlib
import os
import queue
import signal
import threading
import time
import traceback
from multiprocessing import connection
from typing import Any

from .._native import open_parent
from .worker import Terms, leave_ctrl_c_to_the_parent, work

# An order is one of these, or the index of a worker to start.
_WAIT, _TERMINATE = "wait", "terminate"
_SECONDS_BEFORE_KILLING = 1
# If the program ignores SIGCHLD, the kernel keeps no status.
_UNKNOWN_STATUS = 255


def _exitcode(worker: Any) -> int:
    """Another thread's active_children() may have reaped it, and not yet have recorded that."""
    worker.join()
    for _ in range(100):
        if worker.exitcode is not None:
            return int(worker.exitcode)
        time.sleep(0.001)
    return _UNKNOWN_STATUS


def _terminate(workers: list[Any]) -> None:
    deadline = time.monotonic() + _SECONDS_BEFORE_KILLING
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()
        worker.join()


def _serve(link: Any, context: Any, terms: Terms, are_daemons: bool, parent: list[int],
           started: queue.SimpleQueue[None]) -> None:
    workers: dict[int, Any] = {}  # by index
    is_waiting = False
    try:
        while workers or not is_waiting:
            # A worker's own child may keep its sentinel open, so they are also looked at in turn.
            ready = connection.wait([link, *parent, *(each.sentinel for each in workers.values())], 0.5)
            if set(parent) & set(ready):
                for worker in workers.values():
                    worker.kill()
                return
            for index, worker in list(workers.items()):
                if worker.sentinel in ready or (not ready and not worker.is_alive()):
                    link.send((index, _exitcode(workers.pop(index))))
            order = link.recv() if link in ready else None
            if order == _TERMINATE:
                return
            is_waiting |= order == _WAIT
            if isinstance(order, int):
                worker = context.Process(target=work, args=(terms, order), daemon=are_daemons)
                worker.start()
                workers[order] = worker
                started.put(None)
    except Exception:
        with contextlib.suppress(OSError):
            link.send(traceback.format_exc())
    finally:
        _terminate(list(workers.values()))
        link.close()


def _serve_as_process(parent_pid: int, *arguments: Any) -> None:
    leave_ctrl_c_to_the_parent()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    parent = open_parent()
    if os.getppid() == parent_pid:
        _serve(*arguments, [parent], queue.SimpleQueue())  # type: ignore[call-arg]


class Crew:
    """The manager's side."""

    def __init__(self, context: Any, terms: Terms, are_daemons: bool) -> None:
        self.link, far = connection.Pipe()
        arguments = far, context, terms, are_daemons
        self._server: Any
        self._started: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._starts_unconfirmed = 0
        self._lock = threading.Lock()
        if context.get_start_method() == "fork":
            self._server = context.Process(target=_serve_as_process, args=(os.getpid(), *arguments))
            with far:
                self._server.start()
        else:
            self._server = threading.Thread(target=_serve, args=(*arguments, [], self._started),
                                            daemon=True, name="slabd crew")
            self._server.start()

    def start_worker(self, index: int) -> None:
        with self._lock:
            self.link.send(index)
            self._starts_unconfirmed += 1

    def wait_for_starts(self) -> None:
        """So that those workers have the environment and the main module as they are now."""
        while self._starts_unconfirmed and isinstance(self._server, threading.Thread):
            with contextlib.suppress(queue.Empty):
                self._started.get(timeout=0.1)
                with self._lock:
                    self._starts_unconfirmed -= 1
            if not self._server.is_alive():
                return

    def next_end(self) -> tuple[int, int]:
        """A worker's index and exit code."""
        try:
            report: tuple[int, int] | str = self.link.recv()
        except (EOFError, ConnectionResetError):
            raise RuntimeError("the process that starts the workers has ended") from None
        if isinstance(report, str):
            raise RuntimeError(f"cannot start a worker:\n{report}")
        return report

    def dismiss(self, at_once: bool) -> None:
        with contextlib.suppress(OSError):
            self.link.send(_TERMINATE if at_once else _WAIT)

    def join(self) -> None:
        self._server.join()
        self.link.close()
