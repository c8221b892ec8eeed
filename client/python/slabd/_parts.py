"""The buffers of a value, as its pickle's reducers add them and find them again."""
from __future__ import annotations

import threading
from typing import Any


class Parts(list[list[Any]]):
    """Each part is a list of pieces. The first is the pickle, which is written as to a file."""

    def __init__(self) -> None:
        self.append([])
        self.write = self[0].append
        self.references: list[object] = []  # must last until the value has been loaded
        self.owners: list[object] = []  # must last until the pieces have been copied

    def add(self, pieces: list[Any]) -> int:
        self.append(pieces)
        return len(self) - 1


class _Loading(threading.local):
    parts: list[Any] = []


loading = _Loading()


def part(number: int) -> Any:
    """A buffer of the value that this thread is unpickling."""
    return loading.parts[number]
