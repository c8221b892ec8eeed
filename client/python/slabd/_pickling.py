"""Turns a value into parts, which are a pickle and the buffers that travel beside it, and back.

The pickle is of protocol 4, as the standard queue's is, and names the buffers by their numbers.
NumPy, Arrow and PyTorch are never imported here: a value can be theirs only if the program has.
"""
from __future__ import annotations

import pickle
import sys
import types
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _tensors
from ._native import Object, read_parts
from ._parts import Parts, loading, part

# How the standard queue passes sockets, connections and PyTorch's own shared tensors.
_STANDARD_REDUCERS: dict[type, Any] = getattr(ForkingPickler, "_extra_reducers")
_NO_LIMIT = 2**64 - 1
_UNUSED_ARROW_BYTES_MAX = 64 << 10


class Stacked:
    """Arrays, or CPU tensors, of one shape and type, which arrive as one with a new first axis.

    They are stacked as they are copied into shared memory, which saves a copy of a whole batch.
    """

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)
        kinds = {(item.shape, item.dtype) for item in self.items}
        if len(kinds) != 1:
            raise ValueError(f"Stacked needs items of one shape and type, not {kinds}")

    def __reduce__(self) -> tuple[Any, ...]:
        """For a queue of another kind, or items that are more than their bytes."""
        torch = sys.modules.get("torch")
        library = torch if torch and isinstance(self.items[0], torch.Tensor) else sys.modules["numpy"]
        return library.stack, (self.items,)


class Reference:
    """Its pickle is good only while it exists, so the parts keep it."""


def _is_plain_array(value: Any) -> bool:
    return (type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
            and value.nbytes > 0 and not value.dtype.hasobject)


def _array(number: int, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    import numpy

    return numpy.ndarray(shape, dtype, part(number), 0, None, order)


def _arrow_buffer(number: int) -> Any:
    import pyarrow

    return pyarrow.py_buffer(part(number))


class _Pickler(pickle.Pickler):
    parts: Parts
    tensors: _tensors.Reducer | None = None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in (types.FunctionType, type):
            return NotImplemented
        if _is_plain_array(value):
            order = "F" if value.flags.fnc else "C"
            return self._reduce_arrays([value.ravel(order)], value.shape, order)
        if kind is Stacked:
            return self._reduce_stack(value.items)
        if isinstance(value, Reference):
            self.parts.references.append(value)
        if _tensors.is_copied(value):
            return self._tensor_reducer().reduce(value)
        if kind.__module__ == "pyarrow.lib":
            return self._reduce_arrow(value)
        standard = _STANDARD_REDUCERS.get(kind)
        return standard(value) if standard else NotImplemented

    def _tensor_reducer(self) -> _tensors.Reducer:
        self.tensors = self.tensors or _tensors.Reducer(self.parts)
        return self.tensors

    def _reduce_stack(self, items: list[Any]) -> Any:
        if all(map(_is_plain_array, items)):
            shape = (len(items), *items[0].shape)
            return self._reduce_arrays([item.ravel() for item in items], shape, "C")
        if all(map(_tensors.is_plain, items)):
            return self._tensor_reducer().reduce_stack(items)
        return NotImplemented

    def _reduce_arrays(self, flat: list[Any], shape: tuple[int, ...], order: str) -> Any:
        dtype = flat[0].dtype
        quick_to_pickle = dtype.char if dtype.isbuiltin == 1 else dtype
        return _array, (self.parts.add(flat), quick_to_pickle, shape, order)

    def _reduce_arrow(self, value: Any) -> Any:
        arrow = sys.modules["pyarrow"]
        if isinstance(value, arrow.Buffer) and value.is_cpu:
            return _arrow_buffer, (self.parts.add([value]),)
        # Arrow would pickle the whole array that a slice was cut from.
        if (isinstance(value, arrow.Array)
                and value.get_total_buffer_size() > 2 * value.nbytes + _UNUSED_ARROW_BYTES_MAX):
            return arrow.concat_arrays([value]).__reduce__()
        return NotImplemented


def to_parts(value: Any) -> Parts:
    parts = Parts()
    pickler = _Pickler(parts, 4)
    pickler.parts = parts
    pickler.dump(value)
    if pickler.tensors:
        pickler.tensors.finish()
    return parts


def from_parts(parts: list[Any]) -> Any:
    outer, loading.parts = loading.parts, parts
    try:
        return pickle.loads(parts[0])
    finally:
        loading.parts = outer
        parts.clear()  # or a traceback would keep the object in use


def load(obj: Object) -> Any:
    """This is Object.load."""
    return from_parts(read_parts(obj, False, _NO_LIMIT))
