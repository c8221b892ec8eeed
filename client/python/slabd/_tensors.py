"""Pickles CPU tensors so that they alias as after torch.save, but with only the bytes that they use.

Which those are is known only once the whole value has been seen. So the pickle gives each storage
two parts that are filled in last: the bytes, and where each of its tensors lies in them.
"""
from __future__ import annotations

import ctypes
import dataclasses
import marshal
import sys
from typing import Any

from ._parts import Parts, part

_ALIGNMENT = 64
# One type for all sizes, since ctypes never frees the types that it makes.
_AnyBytes = ctypes.c_ubyte * (1 << 56)


def _is_strided(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_nested


def is_copied(value: Any) -> bool:
    """Whether it is PyTorch's, and must be kept from PyTorch's reducers, which would share it.

    What the user has shared is meant to be the same memory on both sides, and so is CUDA's.
    """
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "UntypedStorage"):
        return False
    if isinstance(value, torch.Tensor):
        return bool(value.is_cpu and not (type(value) in (torch.Tensor, torch.nn.Parameter)
                                          and _is_strided(value) and value.is_shared()))
    return (isinstance(value, (torch.UntypedStorage, torch.TypedStorage))
            and not getattr(value, "_untyped_storage", value).is_shared())


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that is no more than its elements and their layout."""
    return (type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu
            and _is_strided(value) and not value.is_quantized and not value.__dict__)


def _memory(address: int, size: int) -> memoryview:
    return memoryview(_AnyBytes.from_address(address))[:size]


def _storage(data: int, layouts: int) -> tuple[Any, Any]:
    import torch

    return (torch.frombuffer(part(data), dtype=torch.uint8).untyped_storage(),
            marshal.loads(part(layouts)))


def _tensor(storage: tuple[Any, Any], number: int, dtype: Any, shape: tuple[int, ...],
            is_conj: bool, is_neg: bool, requires_grad: bool) -> Any:
    import torch

    offset, stride = storage[1][number]
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage[0], offset, shape, stride)
    tensor = tensor.conj() if is_conj else tensor
    tensor = tensor._neg_view() if is_neg else tensor
    return tensor.detach().requires_grad_(requires_grad)


def _empty(dtype: Any, shape: tuple[int, ...], stride: tuple[int, ...], requires_grad: bool) -> Any:
    import torch

    return torch.empty_strided(shape, stride, dtype=dtype, device="cpu", requires_grad=requires_grad)


def _stack(data: int, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    import torch

    tensor = torch.frombuffer(part(data), dtype=dtype).reshape(shape)
    return tensor.detach().requires_grad_(requires_grad)


def _storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage()


def _same(tensor: Any) -> Any:
    return tensor


@dataclasses.dataclass
class _Stretch:
    """Bytes of a storage that tensors use, and the numbers of those tensors."""

    start: int
    end: int
    numbers: list[int]


class _Storage:
    def __init__(self, storage: Any, parts: Parts) -> None:
        self._storage, self._parts = storage, parts
        self._data, self._layouts = parts.add([]), parts.add([])
        self.tensors: list[Any] = []
        parts.owners.append(storage)

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage, (self._data, self._layouts)

    def _stretches(self) -> list[_Stretch]:
        stretches: list[_Stretch] = []
        for _, number in sorted((each.data_ptr(), at) for at, each in enumerate(self.tensors)):
            tensor = self.tensors[number]
            last = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride()))
            start = tensor.storage_offset() * tensor.element_size()
            if not stretches or start > stretches[-1].end:
                stretches.append(_Stretch(start, start, []))
            stretches[-1].end = max(stretches[-1].end, start + (last + 1) * tensor.element_size())
            stretches[-1].numbers.append(number)
        return stretches

    def _place(self, stretch: _Stretch, at: int, layouts: dict[int, Any]) -> memoryview:
        tensors = [self.tensors[number] for number in stretch.numbers]
        first = tensors[0]
        # A tensor that is alone in its stretch need not bring the gaps between its elements.
        if (len(tensors) == 1 and first.numel() * first.element_size() < stretch.end - stretch.start
                and 0 not in first.stride() and not first.is_conj() and not first.is_neg()):
            dense = first.detach().clone()
            self._parts.owners.append(dense)
            layouts[stretch.numbers[0]] = at // dense.element_size(), dense.stride()
            return _memory(dense.data_ptr(), dense.numel() * dense.element_size())
        start = stretch.start - stretch.start % max(tensor.element_size() for tensor in tensors)
        for number, tensor in zip(stretch.numbers, tensors):
            offset = tensor.storage_offset() + (at - start) // tensor.element_size()
            layouts[number] = offset, tensor.stride()
        return _memory(self._storage.data_ptr() + start, stretch.end - start)

    def finish(self) -> None:
        layouts: dict[int, Any] = {}
        at = 0
        for stretch in self._stretches():
            padding = bytes(-at % _ALIGNMENT)
            memory = self._place(stretch, at + len(padding), layouts)
            self._parts[self._data] += padding, memory
            at += len(padding) + len(memory)
        self._parts[self._layouts].append(marshal.dumps(layouts))


class Reducer:
    """For the tensors of one value."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._storages: dict[int, _Storage] = {}

    def reduce(self, value: Any) -> Any:
        if not is_plain(value):
            return self._reduce_composite(value)
        if not value.numel():
            return _empty, (value.dtype, tuple(value.shape), value.stride(), value.requires_grad)
        untyped = value.untyped_storage()
        if untyped._cdata not in self._storages:
            self._storages[untyped._cdata] = _Storage(untyped, self._parts)
        storage = self._storages[untyped._cdata]
        storage.tensors.append(value)
        return _tensor, (storage, len(storage.tensors) - 1, value.dtype, tuple(value.shape),
                         value.is_conj(), value.is_neg(), value.requires_grad)

    def _reduce_composite(self, value: Any) -> Any:
        """Most are pickled as plain tensors and more. One with attributes would be as a storage."""
        torch = sys.modules["torch"]
        if isinstance(value, torch.UntypedStorage):
            return _storage_of, (torch.empty(0, dtype=torch.uint8, device="cpu").set_(value),)
        reduced = value.__reduce_ex__(4)
        if reduced[0] is not torch._tensor._rebuild_from_type_v2:
            return reduced
        rebuild, kind, _, state = reduced[1]
        if rebuild not in (torch._utils._rebuild_tensor_v2, torch._utils._rebuild_tensor_v3):
            return reduced
        plain = value.as_subclass(torch.Tensor).detach().requires_grad_(value.requires_grad)
        return reduced[0], (_same, kind, (plain,), state)

    def reduce_stack(self, items: list[Any]) -> Any:
        if not items[0].numel():
            return NotImplemented
        dense = [item.detach().resolve_conj().resolve_neg().contiguous() for item in items]
        self._parts.owners += dense
        size = dense[0].numel() * dense[0].element_size()
        data = self._parts.add([_memory(item.data_ptr(), size) for item in dense])
        return _stack, (data, dense[0].dtype, (len(items), *dense[0].shape),
                        any(item.requires_grad for item in items))

    def finish(self) -> None:
        for storage in self._storages.values():
            storage.finish()
