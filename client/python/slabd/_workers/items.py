"""The items of a map. Each is a task of its own, but has no future, which costs more than the call."""
from __future__ import annotations

import queue
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from .task import Task

Outcome = tuple[bool, Any]


class Item(Task):
    def __init__(self, outcomes: Outcomes, index: int, function: Callable[..., Any], args: Any) -> None:
        self.call, self._outcomes, self._index = (function, args, {}), outcomes, index

    @property
    def is_cancelled(self) -> bool:  # type: ignore[override]
        return self._outcomes.is_cancelled

    def cancel(self) -> None:
        self.finish(False, CancelledError())

    def finish(self, is_result: bool, value: Any) -> None:
        self._outcomes.add(self._index, (is_result, value))


class Outcomes:
    """They are added as they come, and taken by one thread at a time."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._arrivals: queue.SimpleQueue[tuple[int, Outcome]] = queue.SimpleQueue()
        self._early: dict[int, Outcome] = {}

    def add(self, index: int, outcome: Outcome) -> None:
        if not self.is_cancelled:
            self._arrivals.put((index, outcome))

    def take(self, index: int, deadline: float | None) -> Outcome | None:
        """Returns None if that one has not come in time."""
        while index not in self._early:
            try:
                arrived, outcome = self._arrivals.get(
                    timeout=None if deadline is None else max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return None
            self._early[arrived] = outcome
        return self._early.pop(index)


def result_of(outcome: Outcome) -> Any:
    if outcome[0]:
        return outcome[1]
    try:
        raise outcome[1]
    finally:
        del outcome  # or the exception would refer to itself
